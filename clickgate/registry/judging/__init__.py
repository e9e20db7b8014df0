"""Puts a version before the gate: finds its holdout and its rivals, and records the verdict and report."""
