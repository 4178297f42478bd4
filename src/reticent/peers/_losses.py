"""The three regression models. Each has its canonical link, so a gradient is a residual times x."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reticent._errors import QueryError, suggest
from reticent.peers._vectors import Floats

_LARGEST_EXPONENT = 200.0


@dataclass(frozen=True)
class Loss:
    name: str
    mean: Callable[[Floats], Floats]
    """From the linear predictor to the expected target."""
    slope: Callable[[Floats], Floats]
    """From the expected target to the derivative of `mean` there."""
    curvature: float | None
    """The largest slope, if there is one."""
    ratio: str | None
    """What the exponential of a coefficient is called."""
    range: tuple[float, float]
    """Targets are clamped to this."""


LINEAR = Loss("linear", lambda margins: margins, np.ones_like, 1.0, None, (-math.inf, math.inf))
LOGISTIC = Loss(
    "logistic",
    lambda margins: (1 + np.tanh(margins / 2)) / 2,
    lambda means: means * (1 - means),
    0.25,
    "odds ratio",
    (0, 1),
)
POISSON = Loss(
    "poisson",
    lambda margins: np.exp(np.minimum(margins, _LARGEST_EXPONENT)),
    lambda means: means,
    None,
    "rate ratio",
    (0, math.inf),
)
_LOSSES = {loss.name: loss for loss in (LINEAR, LOGISTIC, POISSON)}


def parse_loss(loss: object) -> Loss:
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise QueryError(f"There is no loss named {loss!r}. {suggest(str(loss), _LOSSES)}")
    return _LOSSES[loss]
