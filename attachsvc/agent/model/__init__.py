"""The values that the agent's other packages pass to each other. Pure."""
