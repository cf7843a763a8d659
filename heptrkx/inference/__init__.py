"""A network that is ready to run here, and scoring graphs with it."""
