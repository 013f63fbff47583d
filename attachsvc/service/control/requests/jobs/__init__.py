"""Takes callers' requests for jobs on volumes."""
