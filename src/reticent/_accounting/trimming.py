"""Offers that are a hair too large because they were worked out in floats.

Eleven times the float 1/11 is above 1. Such an offer is lowered before any noise is calibrated, so
the noise always follows what is charged, and no limit is ever stretched.
"""

from collections.abc import Mapping
from fractions import Fraction

from reticent._accounting.accounts import Account
from reticent._accounting.amounts import Amount, round_down
from reticent._accounting.costs import Cost, lowest

_DIGITS = 12
_OF_THE_LIMIT, _OF_THE_OFFER = Fraction(1, 10**_DIGITS), Fraction(1, 10**6)


def trimmed(accounts: Mapping[str, Account], offers: Mapping[str, Cost]) -> dict[str, Cost]:
    """Each offer, or a hair less where the tier could then pay it. Equal offers stay equal."""
    least: dict[Cost, Cost] = {}
    for name, offer in offers.items():
        least[offer] = lowest([least.get(offer, offer), _trimmed(accounts[name], offer)])
    return {name: least[offer] for name, offer in offers.items()}


def _trimmed(account: Account, offer: Cost) -> Cost:
    if account.limit.infinite:
        return offer
    if account.individual:
        return shortened(offer, account.room)
    parts = zip(offer.parts, account.remaining.parts, account.room.parts, strict=True)
    epsilon, delta, rho = (
        left if 0 < asked - left <= min(room * _OF_THE_LIMIT, asked * _OF_THE_OFFER) else asked
        for asked, left, room in parts
    )
    return Cost(epsilon, Fraction(delta), Fraction(rho))


def shortened(offer: Cost, limit: Cost) -> Cost:
    """For when what is left is not known: the offer without the digits that floats get wrong."""
    return Cost(*map(_shortened, offer.parts, limit.parts))


def _shortened(amount: Amount, limit: Amount) -> Fraction:
    # A limit of 3 * 0.7 is a hair below 2.1, so offers shrink as much as the limit would.
    factor = round_down(Fraction(limit), _DIGITS) / Fraction(limit) if limit else 1
    return round_down(Fraction(amount) * factor, _DIGITS)
