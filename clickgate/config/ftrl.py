"""FM by FTRL-Proximal."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from clickgate.config.values import Frozen

MOST_KNOTS = 4_096
Knots = Annotated[int, Field(ge=1, le=MOST_KNOTS)]


class Hashing(Frozen):
    """How rows become features. A model carries these with it."""

    bits: Annotated[int, Field(ge=4, le=28)] = 22
    """Features are hashed into 2^bits slots."""
    knots_per_doubling: Knots = 1
    """A number is shared between the two nearest knots of a logarithmic scale."""
    knots_by_field: dict[str, Knots] = Field({}, exclude_if=lambda knots: not knots)
    """Replaces that for the fields named. The first rows learned add those whose numbers need more knots."""
    crosses: tuple[tuple[str, ...], ...] = ()
    """Each names two or more fields whose values together are one more feature."""

    @field_validator("crosses")
    @classmethod
    def _crosses_join_fields(cls, crosses: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        if any(len(set(cross)) < max(len(cross), 2) for cross in crosses):
            raise ValueError("list two or more different fields in each cross, such as [[site, device]]")
        return crosses


class Rates(Frozen):
    """A weight's step is alpha / (beta + sqrt(n)), where n sums its squared gradients."""

    alpha: PositiveFloat = 0.05
    beta: PositiveFloat = 0.3
    l1: NonNegativeFloat = 0.1
    l2: NonNegativeFloat = 1.0


class EmbeddingRates(Rates):
    alpha: PositiveFloat = 0.03
    beta: PositiveFloat = 1.0
    l1: NonNegativeFloat = 0.01
    l2: NonNegativeFloat = 1.0
    min_count: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """A feature has no embedding until it has been seen this often. By default it follows `l1`."""
    start: PositiveFloat = 0.01
    """The standard deviation of a new embedding."""

    @property
    def count_to_start(self) -> int:
        """A start has to lie beyond L1's reach, so it waits until the gradients could have got there too."""
        return self.min_count or round(min(max(10, 100 * self.l1), 1_000_000))


class Ftrl(Frozen):
    embedding_size: Annotated[int, Field(ge=0, le=256)] = 8
    """0 is logistic regression."""
    hashing: Hashing = Hashing()
    linear: Rates = Rates()
    embeddings: EmbeddingRates = EmbeddingRates()
    batch_rows: Annotated[int, Field(ge=1, le=65_536)] = 1
    """Rows whose gradients are averaged for one update."""
    passes: Annotated[int, Field(ge=1, le=100)] = 1
    """Over each partition."""
    choose: bool = True
    """Let `train` choose the rates and passes on a small log, unless some are set."""
    half_life: Annotated[int, Field(ge=100)] | None = None
    """Rows after which earlier evidence counts half. Without it nothing is forgotten."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Several learn without locks, so their result differs a little from run to run."""
