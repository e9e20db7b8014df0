"""Runs the kernels that requests need once, so that no request waits for a compiler."""

from clickgate.scoring.model import CompiledModel
from clickgate.serving.requests.columns import to_frame


def warmed_up(model: CompiledModel) -> CompiledModel:
    fields = model.schema.fields
    for rows in (1, 64):
        model.score_columns({}, rows)
    model.unknown_counts(to_frame({field.name: [None] for field in fields}, fields, 1))
    return model
