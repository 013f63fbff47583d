"""What EC2 shows of instances and volumes: the sweeps that store it, and the mappings' cache."""
