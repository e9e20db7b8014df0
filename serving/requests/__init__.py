"""What a request may hold, and how its rows become columns."""
