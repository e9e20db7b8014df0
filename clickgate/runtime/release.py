"""The version number of this release. pyproject.toml reads it from here."""

__version__ = VERSION = "0.3.0"
