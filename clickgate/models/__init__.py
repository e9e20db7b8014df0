"""The torch models and their trainer."""
