"""Finds the rows of a batch that the log holds already, and lets corrected ones replace the stored ones."""
