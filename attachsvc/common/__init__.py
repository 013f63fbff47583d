"""What the service, the agent and the command line share: errors, ids, letters, tags and logs."""
