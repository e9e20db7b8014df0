"""How the torch models are shaped and trained."""

from clickgate.config.values import Frozen


class Training(Frozen):
    embedding_size: int = 10
