"""What the settings, the API and the service agree on about a class of volumes."""

CLASS_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
