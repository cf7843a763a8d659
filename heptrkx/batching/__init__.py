"""Stores to batches: the size filter, the step plan, shapes and loading. No TensorFlow."""
