"""Real servers on loopback, for benchmarks and tests."""
