"""From files to stores, and stores as one list of graphs."""
