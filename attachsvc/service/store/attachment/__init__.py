"""Attachments, the instances that they are on, and the mounts that agents report."""
