"""Networks as programs for the native library: their steps, gradients, sweeps and memory."""
