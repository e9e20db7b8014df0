"""The logs, models and workspaces that the benchmarks run on."""
