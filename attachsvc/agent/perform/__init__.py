"""Gathering the facts for a plan, and carrying out its steps."""
