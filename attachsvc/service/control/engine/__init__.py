"""Drives durable work to its end: plan, store the step, then read or call EC2."""
