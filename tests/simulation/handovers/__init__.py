"""The stories of handovers: a program runs on one instance, while others wait for its volumes."""
