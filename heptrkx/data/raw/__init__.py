"""Raw TrackML events: reading their CSV, and building graphs from their hits."""
