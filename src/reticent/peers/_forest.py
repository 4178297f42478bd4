"""A forest plot: each term's estimate and interval, with the numbers beside it."""

import math
import textwrap
from pathlib import Path

import numpy as np

from reticent._errors import QueryError
from reticent.peers._coefficients import Coefficients
from reticent.peers._columns import INTERCEPT
from reticent.peers._plot import check_plot, save

MOST_LINES = 200
_INK = "#1f3b57"


def check_forest(path: Path, lines: int) -> None:
    check_plot(path)
    if lines > MOST_LINES:
        raise QueryError(f"A forest plot holds {MOST_LINES} terms at most, not {lines:,}.")


def plot_forest(path: Path, fitted: Coefficients) -> None:
    check_forest(path, len(fitted.regression.lines))
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    ratio = fitted.regression.loss.ratio
    lines = [line for line in fitted.regression.lines if line.column != INTERCEPT]
    rows = [fitted.row(line) for line in lines]
    spans = np.array([[row["coefficient"], row["low"], row["high"]] for row in rows])
    known = np.isfinite(spans[:, 1:]).any(axis=1)
    references = np.array([line.is_reference for line in lines])
    # Ratios are drawn by their logarithms, so that a half and a double are equally far from 1.
    ends = np.r_[spans[known[:, None] & np.isfinite(spans)], 0]
    margin = float(np.ptp(ends)) * 0.06 or 1
    left, right = ends.min() - margin, ends.max() + margin
    notes = [part for note in fitted.notes for part in textwrap.wrap(note, 105)]
    caption = ["Intervals cover both sampling and privacy noise."] * bool(known.any()) + notes

    with rc_context({"text.parse_math": False, "font.size": 10}):
        height = 1.2 + 0.3 * len(lines) + 0.15 * len(caption)
        figure = Figure(figsize=(7.6, height), layout="constrained")
        axes, places = figure.subplots(), np.arange(len(lines))
        axes.axvline(0, color="0.55", linewidth=0.8, linestyle="--")
        drawn = known & ~references
        axes.hlines(places[drawn], *spans[drawn, 1:].clip(left, right).T, color=_INK, linewidth=1.6)
        for end, edge, arrow in (1, left, "<"), (2, right, ">"):
            endless = places[drawn & np.isinf(spans[:, end])]
            axes.plot(np.full(len(endless), edge), endless, arrow, color=_INK, clip_on=False)
        axes.plot(spans[drawn, 0], places[drawn], "s", color=_INK, markersize=5.5)
        axes.plot(spans[references, 0], places[references], "o", color=_INK, markerfacecolor="w")
        axes.hlines(places[~known], left, right, color="0.7", linewidth=1, linestyle=":")
        axes.set(xlim=(left, right), ylim=(len(lines) - 0.4, -0.6))
        axes.set_yticks(
            places, [textwrap.shorten(line.name, 48, placeholder="...") for line in lines]
        )
        axes.set_xlabel(f"{(ratio or 'coefficient').capitalize()}, with 95% interval")
        axes.set_title(fitted.regression.subject, loc="left", fontweight="bold")
        if ratio and max(-left, right) < 500:
            wide = right - left > math.log(12)
            steps = (1,) if right - left > math.log(500) else (1, 2, 5)
            locator = ticker.LogLocator(subs=steps) if wide else ticker.MaxNLocator(6)
            ticks = np.asarray(locator.tick_values(math.exp(left), math.exp(right)))
            ticks = ticks[(ticks > math.exp(left)) & (ticks < math.exp(right))]
            axes.set_xticks(np.log(ticks), [f"{tick:g}" for tick in ticks])
        elif ratio:
            axes.set_xlabel(f"Logarithm of the {ratio}, with 95% interval")
        beside = axes.secondary_yaxis("right")
        cells = [fitted.cells(line, bool(ratio)) for line in lines]
        beside.set_yticks(places, [f"{middle} ({interval})" for middle, interval in cells])
        for side in axes, beside:
            side.tick_params(axis="y", length=0)
            side.spines[["left", "right", "top"]].set_visible(False)
        figure.supxlabel("\n".join(caption), fontsize=8, color="0.35", x=0.01, ha="left")
        save(figure, path)
