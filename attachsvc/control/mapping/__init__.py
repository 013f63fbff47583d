"""Each instance's device letters: the cache that serves them, and the reconciler."""
