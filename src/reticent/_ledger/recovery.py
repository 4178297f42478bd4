"""Giving a lost, restored or copied ledger the charges that the records know it to lack."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from reticent._accounting import Cost, Movers, after_paying, highest
from reticent._errors import PolicyError
from reticent._ledger import rows
from reticent._ledger.balances import stored_mark
from reticent._ledger.comparing import claims_on, commit_with, is_behind, keys_in, missing
from reticent._ledger.identity import (
    RECOVERY,
    Identity,
    Replaced,
    read_identity,
    read_progress,
    write_identity,
)
from reticent._ledger.movers import counting, movers_from_json, movers_to_json
from reticent._ledger.record import Known, of_ledger, opened
from reticent._ledger.rows import Charge
from reticent._ledger.store import Store
from reticent._ledger.terms import carried


def recover(path: Path) -> int | None:
    """Add every charge that the records know of and the ledger lacks, starting it if it is gone.

    Returns how many were added, or None if the ledger was not behind.
    """
    store = Store(path, None) if path.exists() else _restarted(path)
    with (
        store.transaction(write=True) as db,
        opened(of_ledger(path), write=True) as records,
        store.reading("it, or a record of it, cannot be read"),
    ):
        identity = read_identity(db)
        claims = [known for known in claims_on(records, path, identity) if is_behind(db, known)]
        if not claims:
            return None
        lost, diverged = missing(db, claims), _has_own_charges(db, claims)
        for charge in lost:
            _add(db, path, charge)
        _note(db, path, claims, diverged)
        write_identity(db, identity := _merged(path, identity, claims))
        commit_with(db, records, path, identity, [])
    return len(lost)


def _restarted(path: Path) -> Store:
    """Until the charges are added it is behind the records, so a crash here hands nothing back."""
    with opened(of_ledger(path)) as records:
        lost = missing(None, claims_on(records, path, Identity()))
    if not lost:
        raise PolicyError(
            f"There is no ledger at {path}, and no record of one there. Check the path: it must be "
            "the one that the ledger last had."
        )
    terms = rows.read_terms(json.loads(lost[0].terms))
    return Store(path, lambda db: rows.write_opening(db, terms))


def _has_own_charges(db: sqlite3.Connection, claims: Sequence[Known]) -> bool:
    """Whether it was charged where no record saw it."""
    return not keys_in(db) <= {charge.key for charge in missing(None, claims)}


def _add(db: sqlite3.Connection, path: Path, charge: Charge) -> None:
    """Under the terms of its time, and whether or not it fits."""
    (terms, accounts), then = rows.read_state(db), rows.read_terms(json.loads(charge.terms))
    if terms.differences(then):
        accounts = carried(path, terms, accounts, then)
        rows.write_terms(db, "amendment", then, accounts)
    paid = rows.read_costs(json.loads(charge.paid))
    id = f"{charge.id}-{charge.key[:12]}" if rows.is_taken(db, charge.id) else charge.id
    rows.write_spent(db, after_paying(accounts, paid))
    rows.append(db, id, rows.RECOVERED, {"key": charge.key}, paid)


def _note(db: sqlite3.Connection, path: Path, claims: Sequence[Known], diverged: bool) -> None:
    """End the runs that were under way, and account for debits that the balances may lack."""
    own, terms = read_progress(db), rows.read_state(db)[0]
    latest = max(own.recoveries, *(known.progress.recoveries for known in claims))
    unassigned = movers_from_json((rows.latest_note(db, RECOVERY) or {}).get("unassigned", {}))
    found = stored_mark(path) if terms.individual else None
    seen = [known.progress.balances for known in claims if known.progress.balances]
    ours = found is not None and all(mark["key"] == found["key"] for mark in seen)
    whole = found and ours and all(mark["debits"] <= found["debits"] for mark in seen)
    # After a fork or a lost recovery, equal numbers of debits need not be the same debits.
    if terms.individual and (not whole or diverged or latest != own.recoveries):
        unassigned = _with_undebited(db, unassigned)
    if found and ours and own.balances is None:
        rows.append(db, None, "balances", found, {})
    note = {"number": latest + 1, "unassigned": movers_to_json(unassigned)}
    rows.append(db, None, RECOVERY, note, {})


def _with_undebited(db: sqlite3.Connection, unassigned: Movers) -> Movers:
    """Add at least the cost of every charge since the last recovery that has no debit noted.

    A note does not say which charge it is for. So each release that failed, or was under way at the
    last note, counts as the dearest that it could have been.
    """
    ((start,),) = db.execute(
        "SELECT max(number) FROM entries WHERE kind IN ('opening', ?)", (RECOVERY,)
    )
    notes = db.execute(
        "SELECT number, request FROM entries WHERE kind = 'balances' AND number > ? "
        "ORDER BY number",
        (start,),
    )
    debits = [number for number, note in notes if json.loads(note)["debits"]]
    charges = list(rows.charges_after(db, start))
    later = list(rows.charges_after(db, debits[-1] if debits else start))
    earlier = charges[: len(charges) - len(later)]
    dearest = [_dearest(list(alike)) for _, alike in groupby(earlier, lambda each: each.terms)]
    return counting(unassigned, dearest * (len(earlier) - len(debits)) + later)


def _dearest(charges: Sequence[Charge]) -> Charge:
    """The most that each tier paid in any one of these, which share their terms."""
    paid: dict[str, Cost] = {}
    for charge in charges:
        for name, cost in rows.read_costs(json.loads(charge.paid)).items():
            paid[name] = highest([cost, paid.get(name, cost)])
    return replace(charges[0], paid=json.dumps(rows.write_costs(paid)))


def _merged(path: Path, own: Identity, claims: Sequence[Known]) -> Identity:
    """It takes over the first claim's id, so that the ledger which had that id cannot go on."""
    id, identities = claims[0].id, [own, *(known.identity for known in claims)]
    replaced = {Replaced(each.id, str(path)) for each in identities if each.id}.union(
        *(each.replaced for each in identities)
    )
    apart = own.apart.union(*(each.apart for each in identities))
    return Identity(id, frozenset(each for each in replaced if each.id != id), apart)
