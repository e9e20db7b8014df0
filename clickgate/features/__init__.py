"""Turns stored rows into what a model reads: derived fields, counts, side tables, and encoded ids."""
