"""What `selftest` tries, step by step, and how it cleans up after a failure."""
