"""The rules of monitoring: drift limits, alerts, and when to withdraw a canary or retrain."""
