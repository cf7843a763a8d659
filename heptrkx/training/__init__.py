"""The one training loop, the optimiser, and the callbacks around them."""
