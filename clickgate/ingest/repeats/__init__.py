"""Finds the lines of a file that the log holds already, and lets corrected lines replace the stored ones."""
