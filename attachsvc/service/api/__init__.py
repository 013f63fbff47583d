"""The HTTP API, and the only FastAPI. A route parses, makes one call and shapes the answer."""
