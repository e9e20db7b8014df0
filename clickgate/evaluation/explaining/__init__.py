"""Measures which fields a model's scores rest on."""
