"""Has the gate judge a version against its rivals of the moment, and records the verdict and its report."""
