"""What the leader does unasked: it sweeps instances and volumes, and expires and grows volumes."""
