"""The HTML report of a verdict."""
