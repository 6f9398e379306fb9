"""Helpers that every package shares. They import neither torch nor skinv's models."""
