"""How we talk to a worker: BentoML starts it, so there is only its environment and its output."""

WORKSPACE = "CLICKGATE_WORKSPACE"
"""The workspace whose ledger the service follows. A pinned Bento needs none."""
WORKERS = "CLICKGATE_WORKERS"
TRIAL = "CLICKGATE_TRIAL"
"""The version under a smoke test."""

FAILED_START = "The service cannot start: "
"""How the line begins in which a worker gives its reason for giving up."""
