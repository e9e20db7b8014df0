"""Child processes, threads, imports and progress messages."""
