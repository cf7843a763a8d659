"""How good tracks are: against the truth, and without it against a run's validation events."""
