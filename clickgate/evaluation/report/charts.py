"""The charts of the gate's report. Matplotlib draws each as inline SVG, so the report needs no script."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from clickgate.evaluation.verdict import Check, Verdict
from clickgate.objectives.intervals import TWO_SIDED_95
from clickgate.storage.manifest import Stage

_MAX_FIELDS = 60
_THEME = ("ink", "soft", "line", "card", "accent", "second", "pass", "fail", "inconclusive")
_COLOUR = {name: f"#0000a{place}" for place, name in enumerate(_THEME)}
"""Placeholders. The SVG gets the page's CSS variables in their place, so it follows a light or dark theme."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "clickgate",
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "xtick.bottom": False,
    "ytick.left": False,
    "axes.formatter.useoffset": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _COLOUR["soft"]),
    **dict.fromkeys(("grid.color", "axes.edgecolor"), _COLOUR["line"]),
}


def intervals(checks: Sequence[Check], margin: float, measure: str) -> Markup:
    """The challenger's gain over each rival, with its interval, beside the loss that the gate allows."""
    height = 0.9 + 0.35 * len(checks)
    with _axes(10, height, left=2.0, top=0.25) as axes:
        for place, check in enumerate(checks):
            assert check.difference
            gain, colour = check.difference, _COLOUR[check.outcome]
            axes.plot([gain.low, gain.high], [place] * 2, color=colour, linewidth=3, solid_capstyle="round")
            axes.plot(gain.value, place, "o", color=colour)
        axes.update_datalim([(0, 0), (-margin, 0)])
        axes.autoscale_view()
        low, high = axes.get_xlim()
        axes.axvspan(low, -margin, color=_COLOUR["fail"], alpha=0.1, linewidth=0)
        axes.axvline(-margin, color=_COLOUR["soft"], linestyle="--", linewidth=1)
        axes.text(-margin, -0.6, "margin", ha="center", va="bottom")
        axes.set_yticks(range(len(checks)), [check.name for check in checks], color=_COLOUR["ink"])
        axes.grid(False, axis="y")
        share = ", as a share" if measure == "RMSE" else ""
        title = f"the challenger's gain in {measure}{share} (right is better)"
        axes.set(xlim=(low, high), ylim=(len(checks) - 0.5, -0.5), xlabel=title)
        return _svg(axes, f"Gain in {measure} over each rival")


def stages(found: Sequence[Stage], cost: str, cost_title: str, measure: str) -> Markup:
    """Each pruning stage's quality against `cost`, which names one of its attributes."""
    costs = [max(getattr(stage, cost), 1e-6) for stage in found]
    with _axes(5, 2.7) as axes:
        axes.plot(costs, [stage.measure for stage in found], color=_COLOUR["accent"], alpha=0.55)
        for place, (x, stage) in enumerate(zip(costs, found, strict=True)):
            axes.plot(x, stage.measure, "o", markersize=12, color=_COLOUR["accent" if stage.held else "fail"])
            axes.text(x, stage.measure, str(place), color=_COLOUR["card"], ha="center", va="center_baseline")
        axes.set(xscale="log", xlim=(min(costs) / 1.7, max(costs) * 1.7), ymargin=0.12)
        axes.set(xlabel=cost_title, ylabel=f"validation {measure}")
        steps = (1, 2, 5) if max(costs) < 100 * min(costs) else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(EngFormatter("B") if cost == "weight_bytes" else "{x:g}")
        return _svg(axes, f"{measure} against {cost_title}")


def calibration(verdict: Verdict) -> Markup:
    """Observed against predicted labels, for each model that was measured."""
    with _axes(5, 4.3) as axes:
        for role, curve in verdict.calibration.items():
            axes.errorbar(
                [point.predicted for point in curve],
                [point.observed for point in curve],
                [TWO_SIDED_95 * point.error for point in curve],
                fmt="o-",
                markersize=4,
                linewidth=1.2,
                color=_COLOUR["second" if role == "champion" else "accent"],
                label=verdict.title(role),
                zorder=2 if role == "champion" else 3,
            )
        low, high = min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())
        axes.plot([low, high], [low, high], "--", color=_COLOUR["soft"], linewidth=1, zorder=1)
        axes.set(xlim=(low, high), ylim=(low, high), xlabel="predicted", ylabel="observed")
        axes.legend(loc="upper left")
        return _svg(axes, "Calibration")


def field_pairs(names: Sequence[str], strengths: NDArray[np.floating]) -> Markup:
    """A heat map of a symmetric matrix. Of very many fields, those in the strongest pairs are drawn."""
    kept = np.sort(np.argsort(-strengths.sum(axis=0), kind="stable")[:_MAX_FIELDS])
    shown = strengths[np.ix_(kept, kept)]
    pixels = np.zeros((*shown.shape, 4))
    pixels[...] = (0.29, 0.47, 0.9, 0)  # An image cannot follow the theme, so this blue suits both.
    pixels[..., 3] = np.where(shown > 0, 0.2 + 0.8 * shown / (shown.max() or 1), 0).clip(max=1)
    labels = [name if len(name) <= 20 else f"{name[:19]}…" for name in (names[place] for place in kept)]
    size = min(8.5, math.floor(240 / len(labels)))
    room = 0.2 + size / 110 * max(map(len, labels))
    with _axes(5, 5, left=room, bottom=room) as axes:
        axes.imshow(pixels, interpolation="none")
        axes.set_xticks(range(len(labels)), labels, fontsize=size, rotation=90)
        axes.set_yticks(range(len(labels)), labels, fontsize=size)
        axes.grid(False)
        return _svg(axes, "Surviving field pairs")


@contextmanager
def _axes(
    width: float, height: float, *, left: float = 0.75, bottom: float = 0.5, top: float = 0.1
) -> Iterator[Axes]:
    """Sizes are in inches. Fixed margins spare Matplotlib a second drawing to find them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        box = (left / width, bottom / height, 1 - (left + 0.2) / width, 1 - (bottom + top) / height)
        axes = Figure((width, height)).add_axes(box)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        yield axes


def _svg(axes: Axes, label: str) -> Markup:
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    drawing = text.getvalue().partition("<svg")[2].partition(">")[2]
    drawing = re.sub(r"(?<=: )#0000a(\d)", lambda found: f"var(--{_THEME[int(found[1])]})", drawing)
    drawing = re.sub(r'font-family: [^;"]*;?', "", drawing)
    width, height = 72 * figure.get_size_inches()
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">').format(width, height, label)
    return opening + Markup(drawing)  # Matplotlib has escaped its text
