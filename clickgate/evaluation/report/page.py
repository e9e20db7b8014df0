"""One self-contained HTML page for a version: its verdict, and the evidence behind it."""

import math

import numpy as np
import yaml
from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from clickgate.evaluation.verdict import Verdict
from clickgate.objectives import objectives_of
from clickgate.storage.manifest import Manifest, sparsity_in_words, sparsity_label


def render(
    version: str, manifest: Manifest, verdict: Verdict, pair_strengths: NDArray[np.floating] | None
) -> str:
    """The report as HTML. `pair_strengths` is a matrix of fields by fields, and its upper half is read."""
    from clickgate.evaluation.report import charts  # Matplotlib takes a second to import

    names = [field.name for field in manifest.log_schema.fields]
    pairs = None
    if pair_strengths is not None and len(pair_strengths) == len(names) > 1:
        upper = np.abs(np.triu(np.nan_to_num(pair_strengths), 1))
        surviving = [(upper[i, j], names[i], names[j]) for i, j in np.argwhere(upper > 0)]
        pairs = {
            "chart": charts.field_pairs(names, upper + upper.T),
            "surviving": sorted(surviving, reverse=True),
            "possible": math.comb(len(names), 2),
        }
    return (
        page_templates()
        .get_template("report.html")
        .render(
            version=version,
            manifest=manifest,
            verdict=verdict,
            measure=objectives_of(manifest.log_schema).main.task.metric,
            charts=charts,
            pairs=pairs,
            settings=yaml.safe_dump(manifest.lineage.model_dump(mode="json")["settings"], sort_keys=False),
        )
    )


def page_templates(*others: BaseLoader) -> Environment:
    """A Jinja environment in which the templates of `others` may extend `page.html`. It escapes all text."""
    templates = Environment(
        loader=ChoiceLoader([*others, PackageLoader("clickgate.evaluation.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        figure=lambda value, form=".4f": "–" if value is None else format(value, form),
        count=lambda value: "–" if value is None else f"{value:,}",
        time=lambda value: "–" if value is None else f"{value:%Y-%m-%d %H:%M} UTC",
        size=_size,
        sparsity_label=sparsity_label,
        sparsity_in_words=sparsity_in_words,
    )
    return templates


def _size(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.4g} {unit}" if count >= 100 * size else f"{count / size:.3g} {unit}"
    return f"{count:g} B"
