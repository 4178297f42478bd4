"""Private optimisation among sites that share no data and trust no coordinator."""

from reticent.peers._costs import least_squares, logistic, meeting_point
from reticent.peers._domains import Ball
from reticent.peers._forecast import plan
from reticent.peers._outlook import plan_fit
from reticent.peers._simulator import minimize
from reticent.peers._studies import describe, fit

__all__ = [
    "Ball",
    "describe",
    "fit",
    "least_squares",
    "logistic",
    "meeting_point",
    "minimize",
    "plan",
    "plan_fit",
]
