"""Fits the linear term on its own, before the rest of a model is trained."""
