"""`follow`: keeps the log, the features and the champion up to date for as long as it runs."""
