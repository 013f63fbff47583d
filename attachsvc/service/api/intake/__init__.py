"""What a request passes before it reaches a route: limits, authentication and access rules."""
