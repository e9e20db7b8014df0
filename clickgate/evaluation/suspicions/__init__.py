"""Checks that cannot prove a fault, such as a leak. They hold the challenger for a person to decide."""
