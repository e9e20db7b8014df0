"""How a worker learns what to serve: BentoML starts it, so only the environment reaches it."""

WORKSPACE = "CLICKGATE_WORKSPACE"
"""The workspace whose ledger the service follows. A pinned Bento needs none."""
WORKERS = "CLICKGATE_WORKERS"
TRIAL = "CLICKGATE_TRIAL"
"""The version under a smoke test."""
