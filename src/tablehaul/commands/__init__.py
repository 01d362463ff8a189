"""What the commands that load nothing do for one table."""
