"""The checks on a delivered batch, and the quarantine for what fails them."""
