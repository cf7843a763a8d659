"""The networks, made of blocks."""
