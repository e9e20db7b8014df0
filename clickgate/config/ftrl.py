"""The `ftrl` section of the settings."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from clickgate.config.values import Frozen

MOST_KNOTS = 4_096
Knots = Annotated[int, Field(ge=1, le=MOST_KNOTS)]


class Hashing(Frozen):
    """How `fm-ftrl` turns rows into features. A model carries these settings with it."""

    bits: Annotated[int, Field(ge=4, le=28)] = 22
    """Features are hashed into 2^bits slots. Learning takes 4 bytes for every slot, and 8 × (`embedding_size`
    + 2) + 4 more for each slot in use.
    """
    knots_per_doubling: Knots = 1
    """The resolution of numbers. A number is shared between the two nearest knots of a logarithmic scale."""
    knots_by_field: dict[str, Knots] = Field({}, exclude_if=lambda knots: not knots)
    """Replaces `knots_per_doubling` for the fields named, as in `{year: 256}`. The learner adds any field
    whose numbers span less than a doubling in the first rows.
    """
    crosses: tuple[tuple[str, ...], ...] = ()
    """Each cross lists two or more numeric, categorical or multi-valued fields whose values together are one
    more feature, as in `[[site, device]]`.
    """

    @field_validator("crosses")
    @classmethod
    def _crosses_join_fields(cls, crosses: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        if any(len(set(cross)) < max(len(cross), 2) for cross in crosses):
            raise ValueError("list two or more different fields in each cross, such as [[site, device]]")
        return crosses


class Rates(Frozen):
    """FTRL's rates for the linear weights. A weight's step is alpha / (beta + √n), where n sums its squared
    gradients.
    """

    alpha: PositiveFloat = 0.05
    """Scales every step."""
    beta: PositiveFloat = 0.3
    """Damps a weight's first steps."""
    l1: NonNegativeFloat = 0.1
    """The L1 penalty. Raising it shrinks the model, which holds only the weights that are not zero."""
    l2: NonNegativeFloat = 1.0
    """The L2 penalty."""


class EmbeddingRates(Rates):
    """FTRL's rates for the embeddings, and how an embedding starts."""

    alpha: PositiveFloat = 0.03
    """Scales every step."""
    beta: PositiveFloat = 1.0
    """Damps a weight's first steps."""
    l1: NonNegativeFloat = 0.01
    """The L1 penalty. It seldom removes a whole embedding once that has started."""
    l2: NonNegativeFloat = 1.0
    """The L2 penalty."""
    min_count: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """A feature has no embedding until it has been seen this often. By default it is 100 × `l1`, and at least
    10.
    """
    start: PositiveFloat = 0.01
    """The standard deviation of a new embedding, which is drawn from `seed`."""

    @property
    def count_to_start(self) -> int:
        """How often a feature is seen before it gets an embedding.

        A new embedding must lie beyond L1's reach, so it waits until gradients could have carried it there
        too.
        """
        return self.min_count or round(min(max(10, 100 * self.l1), 1_000_000))


class Ftrl(Frozen):
    """The factorization machine that learns by FTRL-Proximal, which is the family `fm-ftrl`."""

    embedding_size: Annotated[int, Field(ge=0, le=256)] = 8
    """The length of each feature's embedding. With 0 the model is a logistic regression."""
    hashing: Hashing = Hashing()
    linear: Rates = Rates()
    embeddings: EmbeddingRates = EmbeddingRates()
    batch_rows: Annotated[int, Field(ge=1, le=65_536)] = 1
    """The gradients of this many rows are averaged for one update. Beta, L1 and L2 are divided by it, so the
    same rates suit any size.
    """
    passes: Annotated[int, Field(ge=1, le=100)] = 1
    """How often each partition is learned. The progressive measures come from the first pass."""
    choose: bool = True
    """Lets `train` choose the rates and passes on a log of up to 1.5 million rows. Setting any rate,
    `embedding_size` or `passes` also turns that off.
    """
    half_life: Annotated[int, Field(ge=100)] | None = None
    """After this many rows, earlier gradients count half. Weights then stay able to move, and those of ids
    that have gone fall to zero under L1. By default nothing is forgotten.
    """
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """The threads that learn. Several work without locks, so their result differs a little from run to run.
    """
