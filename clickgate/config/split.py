"""How stored rows are divided, in time, into training, validation and holdout."""

from typing import Annotated

from pydantic import Field, PositiveInt

from clickgate.config.values import Duration, Frozen

_Part = Annotated[float, Field(gt=0, le=0.4)]


class Split(Frozen):
    validation: _Part = 0.1
    holdout: _Part = 0.1
    max_rows: PositiveInt = 500_000
    """Neither validation nor holdout takes more rows than this, so that recent rows get trained on."""
    window: Duration | None = None
    """Use only rows this close to the newest one."""
