"""The types of one collision event: its hits, truth, graph and tracks, and the detector."""
