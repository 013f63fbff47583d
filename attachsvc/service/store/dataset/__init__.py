"""Datasets, what the service knows of each volume, and the inventory of what EC2 showed."""
