"""Watches what is served: measures its traffic, raises alerts, withdraws a bad canary, asks to retrain."""
