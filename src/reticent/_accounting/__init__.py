"""Costs, accounts and noise calibration. Every rounding goes toward more noise or more cost."""

from reticent._accounting.accounts import Account, after_paying
from reticent._accounting.amounts import (
    Amount,
    as_json,
    as_text,
    exact,
    parse_delta,
    parse_epsilon,
    parse_positive,
    parse_share,
    round_down,
    round_up,
    sqrt_down,
    sqrt_up,
)
from reticent._accounting.costs import (
    EVERYONE,
    FREE,
    Cost,
    as_code,
    highest,
    is_rung,
    lowest,
    ranked,
)
from reticent._accounting.gaussian import LEAST_DELTA, gaussian_epsilon, gaussian_holds, gaussian_mu
from reticent._accounting.movers import Movers
from reticent._accounting.refusals import movers_note, shortfall
from reticent._accounting.sampling import amplified
from reticent._accounting.scales import discrete_mu, discrete_sigma, laplace_scale, refuse_absurd
from reticent._accounting.shares import share_sigma, sum_departure, summed_mu
from reticent._accounting.trimming import shortened, trimmed

__all__ = [
    "EVERYONE",
    "FREE",
    "LEAST_DELTA",
    "Account",
    "Amount",
    "Cost",
    "Movers",
    "after_paying",
    "amplified",
    "as_code",
    "as_json",
    "as_text",
    "discrete_mu",
    "discrete_sigma",
    "exact",
    "gaussian_epsilon",
    "gaussian_holds",
    "gaussian_mu",
    "highest",
    "is_rung",
    "laplace_scale",
    "lowest",
    "movers_note",
    "parse_delta",
    "parse_epsilon",
    "parse_positive",
    "parse_share",
    "ranked",
    "refuse_absurd",
    "round_down",
    "round_up",
    "share_sigma",
    "shortened",
    "shortfall",
    "sqrt_down",
    "sqrt_up",
    "sum_departure",
    "summed_mu",
    "trimmed",
]
