"""Keeps a workspace small and sound as it ages."""
