"""What to expect of a model in a new environment."""
