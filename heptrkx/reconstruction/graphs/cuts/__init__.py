"""`build.method=cuts`: pairs of hits within thresholds that the user sets."""
