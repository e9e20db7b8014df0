"""The torch models: their families, their parts and their weights file."""
