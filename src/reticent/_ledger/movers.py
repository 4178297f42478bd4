"""What people who change tier can have lost, from a ledger's history.

The sums are kept in the ledger, so that a long history is gone through once.
"""

import json
import sqlite3
from fractions import Fraction
from itertools import groupby

from reticent._accounting import Movers
from reticent._ledger import rows
from reticent._ledger.terms import Terms


def read_movers(db: sqlite3.Connection, terms: Terms, *, afresh: bool = False) -> Movers:
    """Under `terms`, which are those in force. `afresh` ignores the sums that are kept."""
    kept = (not afresh and rows.read_fact(db, "movers")) or {"entry": 0, "lost": {}}
    movers = Movers({Fraction(key): cost for key, cost in rows.read_costs(kept["lost"]).items()})
    for text, charges in groupby(rows.charges_after(db, kept["entry"]), lambda each: each.terms):
        then = rows.read_terms(json.loads(text))
        accounts = {name: then.account(name) for name in then.limits}
        movers = movers.under(then.limits.values(), then.concentrated)
        for charge in charges:
            movers = movers.after(
                (accounts[name].limit.epsilon, accounts[name].counted(cost))
                for name, cost in rows.read_costs(json.loads(charge.paid)).items()
            )
    return movers.under(terms.limits.values(), terms.concentrated)


def write_movers(db: sqlite3.Connection, movers: Movers) -> None:
    """`movers` must count every entry so far."""
    lost = rows.write_costs({str(epsilon): cost for epsilon, cost in movers.lost.items()})
    rows.write_fact(db, "movers", {"entry": rows.last_entry(db), "lost": lost})
