"""What people who change tier can have lost, from a ledger's history.

The sums are kept in the ledger, so that a long history is gone through once.
"""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import groupby

from reticent._accounting import Movers
from reticent._ledger import rows
from reticent._ledger.terms import Terms


def read_movers(db: sqlite3.Connection, terms: Terms, *, afresh: bool = False) -> Movers:
    """Under `terms`, which are those in force. `afresh` ignores the sums that are kept."""
    kept = (not afresh and rows.read_fact(db, "movers")) or {"entry": 0, "lost": {}}
    movers = counting(movers_from_json(kept["lost"]), rows.charges_after(db, kept["entry"]))
    return movers.under(terms.limits.values(), terms.concentrated)


def write_movers(db: sqlite3.Connection, movers: Movers) -> None:
    """`movers` must count every entry so far."""
    rows.write_fact(db, "movers", {"entry": rows.last_entry(db), "lost": movers_to_json(movers)})


def counting(movers: Movers, charges: Iterable[rows.Charge]) -> Movers:
    for text, alike in groupby(charges, lambda charge: charge.terms):
        then = rows.read_terms(json.loads(text))
        accounts = {name: then.account(name) for name in then.limits}
        movers = movers.under(then.limits.values(), then.concentrated)
        for charge in alike:
            movers = movers.after(
                (accounts[name].limit.epsilon, accounts[name].counted(cost))
                for name, cost in rows.read_costs(json.loads(charge.paid)).items()
            )
    return movers


def movers_to_json(movers: Movers) -> dict[str, dict[str, str]]:
    return rows.write_costs({str(epsilon): cost for epsilon, cost in movers.lost.items()})


def movers_from_json(stored: Mapping[str, Mapping[str, str]]) -> Movers:
    return Movers({Fraction(epsilon): cost for epsilon, cost in rows.read_costs(stored).items()})
