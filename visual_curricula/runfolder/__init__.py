"""A run's settings, log and checkpoints, and what identifies a result."""
