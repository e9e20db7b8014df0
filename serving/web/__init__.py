"""The routes and the front page."""
