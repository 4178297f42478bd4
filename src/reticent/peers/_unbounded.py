"""Coefficients to which the rows set no limit on one side, though a Wald interval would show one.

Each function gives 1 or -1 for that side, and otherwise 0. It takes effects on the linear
predictor: `steps` are the last round's undamped ones, and `margins` are half an interval wide.
"""

import numpy as np

from reticent.peers._vectors import Floats

_FAR = 3.0  # a ratio of 20
_MOSTLY_CLIPPED = 0.75  # of the largest residual


def separated(effects: Floats, steps: Floats, margins: Floats) -> Floats:
    """Terms that may predict a logistic or Poisson target perfectly.

    Where m events are expected, moving the predictor by t makes that m exp(t). So an end that the
    linear model puts at t = -h is really at log(1 - h), and there is none once h is 1.
    """
    sides = np.sign(effects)
    endless = (sides * steps).clip(0) + margins >= 1
    return np.asarray(sides * (endless & (np.abs(effects) + margins >= _FAR)))


def clipped(steps: Floats, margins: Floats, limit: float) -> Floats:
    """Levels of a linear model whose people may all have residuals beyond the `limit`.

    A level's step is its mean residual after clipping. One that could be at the limit says which
    way the coefficient lies, but not how far.
    """
    return np.asarray(np.sign(steps) * (np.abs(steps) + margins > _MOSTLY_CLIPPED * limit))
