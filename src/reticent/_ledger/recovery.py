"""What a custodian can say outright: recover a ledger's spending, or declare a new budget."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from reticent._accounting import Movers, after_paying
from reticent._errors import PolicyError
from reticent._ledger import rows
from reticent._ledger.balances import SUFFIXES, stored_mark
from reticent._ledger.comparing import claims_on, commit_with, is_behind, keys_in, missing
from reticent._ledger.guard import declaration
from reticent._ledger.identity import (
    RECOVERY,
    Identity,
    read_identity,
    read_progress,
    write_identity,
)
from reticent._ledger.movers import counting, movers_from_json, movers_to_json
from reticent._ledger.record import Known, of_ledger, opened
from reticent._ledger.rows import Charge
from reticent._ledger.store import Store
from reticent._ledger.terms import carried


def declare_new(path: Path) -> None:
    """The ledger at `path`, from its next use, owes nothing to any other. Nothing is erased."""
    left = [file for suffix in SUFFIXES if (file := Path(f"{path}{suffix}")).exists()]
    if left and not path.exists():
        raise PolicyError(
            f"{' and '.join(map(str, left))} belong to the ledger that was at {path}. Move them "
            "away first."
        )
    try:
        declaration(path).touch()
    except OSError as error:
        raise PolicyError(
            f"The ledger {path} cannot be started: {error.strerror}. Check that its folder exists "
            "and is writable."
        ) from None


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
        lost, alone = missing(db, claims), _has_own_charges(db, claims)
        for charge in lost:
            _add(db, path, charge)
        _note(db, path, claims, alone)
        write_identity(db, identity := _merged(identity, claims))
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
    if terms.individual and not (whole and not diverged and latest == own.recoveries):
        unassigned = _with_undebited(db, unassigned)
    if found and ours and own.balances is None:
        rows.append(db, None, "balances", found, {})
    note = {"number": latest + 1, "unassigned": movers_to_json(unassigned)}
    rows.append(db, None, RECOVERY, note, {})


def _with_undebited(db: sqlite3.Connection, unassigned: Movers) -> Movers:
    ((last,),) = db.execute(
        "SELECT max(number) FROM entries WHERE kind IN ('opening', 'balances', ?)", (RECOVERY,)
    )
    return counting(unassigned, rows.charges_after(db, last))


def _merged(own: Identity, claims: Sequence[Known]) -> Identity:
    """It takes over the first claim's id, so that the ledger which had that id cannot go on."""
    id, identities = claims[0].id, [own, *(known.identity for known in claims)]
    others = {each.id for each in identities if each.id}.union(
        *(each.settled for each in identities)
    )
    sources = own.sources.union(*(each.sources for each in identities))
    return Identity(id, frozenset(others - {id}), sources)
