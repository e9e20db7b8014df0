"""Compiled models and their kernels. Nothing here needs torch."""
