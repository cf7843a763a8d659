"""Track building: from scored edges to track candidates."""
