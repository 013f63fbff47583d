"""Reads of EC2, batched for everyone who waits for one."""
