"""From one event's hits to its tracks, in memory. chain.py is the place to start reading."""
