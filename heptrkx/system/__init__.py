"""What any part may need of the machine: files, the cache, limits, launchers and progress."""
