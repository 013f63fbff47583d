"""The routes, by subject. A route parses, makes one call and shapes the answer."""
