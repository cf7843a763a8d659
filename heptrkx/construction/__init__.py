"""From an event's hits to its graphs."""
