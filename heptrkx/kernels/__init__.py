"""The fused C++ op: its source, its build and its Python wrapper."""
