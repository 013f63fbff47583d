"""Serves the mappings from a cache, and keeps track of what EC2 showed of each instance."""
