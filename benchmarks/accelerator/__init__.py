"""The training step on accelerators, through JAX. Only export.py needs TensorFlow."""
