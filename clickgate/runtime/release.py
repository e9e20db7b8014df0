"""The version number of this release. pyproject.toml reads it from here."""

VERSION = "0.3.0"
