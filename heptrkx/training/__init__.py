"""The step, the loop, the optimiser and the run folder."""
