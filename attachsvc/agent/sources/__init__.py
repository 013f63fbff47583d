"""Where the wanted mounts come from. `combine` says what a source is."""
