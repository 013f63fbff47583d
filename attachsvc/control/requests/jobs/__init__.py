"""Taking requests for jobs on volumes: those of callers, and those that classes call for."""
