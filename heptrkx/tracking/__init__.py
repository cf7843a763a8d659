"""From scored edges to tracks, and how well those match the particles."""
