"""The run folder: its manifest, checkpoints and logs."""
