"""Disagreement and error by round."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from reticent._errors import QueryError
from reticent._extras import require
from reticent.peers._vectors import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    """Fail now, before any spending, if the plot could not be written later."""
    require("matplotlib")
    if path.suffix.lower() not in _SUFFIXES or path.is_dir() or not path.parent.is_dir():
        raise QueryError(
            f"A plot cannot be written to {path}. Name a file ending in {', '.join(_SUFFIXES)} in "
            "a folder that exists."
        )


def plot_rounds(path: Path, curves: Mapping[str, Floats]) -> None:
    check_plot(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, values in curves.items():
        axes.plot(np.arange(1, len(values) + 1), np.where(values > 0, values, np.nan), label=label)
    if any((values > 0).any() for values in curves.values()):
        axes.set_yscale("log")
    axes.set(xlabel="Round", ylabel="Mean squared distance")
    axes.grid(alpha=0.3)
    axes.legend()
    save(figure, path)


def save(figure: "Figure", path: Path) -> None:
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise QueryError(f"{path} cannot be written: {error.strerror}. Choose another.") from None
