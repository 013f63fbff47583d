"""The `attachsvc` command."""
