"""Reading and changing this machine: disks, filesystems, binds and the mount table."""
