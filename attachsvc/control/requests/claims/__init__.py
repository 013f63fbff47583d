"""Attaching by tags: choosing or providing a volume for a claim, and following it to its end."""
