"""The block that models are made of, and what runs it: plain ops, XLA or the fused op."""
