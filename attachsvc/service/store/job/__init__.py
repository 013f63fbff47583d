"""Jobs, and the volumes that each one holds."""
