"""What a request may hold, and how its cells are read."""
