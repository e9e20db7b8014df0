"""Compares traffic or a file with the rows that a version was trained on."""
