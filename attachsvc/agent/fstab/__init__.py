"""Turning the lines of an fstab into workload files. The fstab itself is only ever read."""
