"""Raw hits: their geometry, the detector, and a reader for each format."""
