"""The second method: operator splitting, for problems with few rows for each weight."""
