"""Run each as a module from the checkout, such as `python -m benchmarks.speed`."""
