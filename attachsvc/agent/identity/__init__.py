"""Who this instance is: the metadata service, and logging in to the service."""
