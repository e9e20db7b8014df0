"""What follows from a finding: an alert, a withdrawn canary, or retraining."""
