"""What running the service takes: events, tokens, the lease, the pause and service time."""
