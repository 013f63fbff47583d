"""The agent's state folder: its records, its locks and the drain marker."""
