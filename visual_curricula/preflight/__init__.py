"""What is checked and written before a run's first step."""
