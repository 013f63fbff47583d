"""The record of one pair of volume and instance, and the planner that decides its next step."""
