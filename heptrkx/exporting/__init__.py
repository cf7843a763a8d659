"""A trained model in a form that runs without heptrkx."""
