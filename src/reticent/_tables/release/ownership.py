"""Whose a table's rows are is part of the privacy unit, so it cannot change once it is paid for."""

import json
from collections.abc import Iterable
from typing import Any

from reticent._errors import PolicyError
from reticent._ledger import Ledger
from reticent._policy import Policy

_NOTE = "joins"

Owner = str | dict[str, Any] | None
"""As the ledger notes it: the `person` column, the `through`, or None for a public table."""


def hold_to_owners(ledger: Ledger, policy: Policy, tables: Iterable[str], *, record: bool) -> None:
    """Refuse tables whose rows went to other people in an earlier release, as costs add up only
    for the same people. A table's parents count too. With `record`, note those that are new.

    The policy's own `person` is among the ledger's terms, and is held there.
    """
    owners: dict[str, Owner] = {}
    for table in tables:
        while table != policy.name and table not in owners:
            owners[table] = _owner(policy, table)
            if link := policy.tables[table].through:
                table = link.table
    if not owners:
        return
    with ledger.locked() as notes:
        known = notes.latest(_NOTE) or {}
        for table, owner in owners.items():
            if known.get(table, owner) != owner:
                raise PolicyError(
                    f"[tables.{table}] was used with {_setting(policy, known[table])}. That cannot "
                    "change once budget is spent, as the costs would not add up. Undo it."
                )
        new = {table: owner for table, owner in owners.items() if owner and table not in known}
        if record and new:
            notes.add(_NOTE, known | new)


def _owner(policy: Policy, table: str) -> Owner:
    if (link := policy.tables[table].through) is None:
        return policy.tables[table].person
    parent = None if link.table == policy.name else link.table  # which may be renamed
    return {"table": parent, "on": dict(zip(link.columns, link.key, strict=True))}


def _setting(policy: Policy, owner: str | dict[str, Any]) -> str:
    if isinstance(owner, str):
        return f"person = {owner!r}"
    on = ", ".join(f"{json.dumps(own)} = {json.dumps(key)}" for own, key in owner["on"].items())
    return f"through = {{ table = {json.dumps(owner['table'] or policy.name)}, on = {{ {on} }} }}"
