"""The agent's state folder: its records, its lock and the drain marker."""
