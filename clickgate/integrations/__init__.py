"""Optional tools, each installed as an extra."""
