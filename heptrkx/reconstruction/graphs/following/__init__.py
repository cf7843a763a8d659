"""`build.method=following`: seeds in passes, each followed through the whole detector."""
