"""Compiled models: their file, and the native kernels that score them without torch."""
