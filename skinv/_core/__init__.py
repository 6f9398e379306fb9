"""What every package shares. Nothing here imports torch or the rest of skinv."""
