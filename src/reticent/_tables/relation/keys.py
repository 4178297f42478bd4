"""The columns whose values each belong to one person: their id, and the keys that lead to it."""

from collections import defaultdict

from reticent._policy import Column, Policy
from reticent._tables.relation.facts import PERSON_ID, KeyPart


def key_columns(policy: Policy, table: str) -> dict[str, set[KeyPart]]:
    found = defaultdict[str, set[KeyPart]](set)
    if person := policy.table(table).person:
        found[person].add(PERSON_ID)
    for key in policy.keys_of(table):
        for at, name in enumerate(key):
            found[name].add(KeyPart(table, key, at))
    if table != policy.name and (link := policy.tables[table].through):
        for at, name in enumerate(link.columns):
            found[name].add(KeyPart(link.table, link.key, at))
    return dict(found)


def typed_columns(policy: Policy, table: str) -> dict[str, Column]:
    """The declared columns, and the keys that are declared at another end of their foreign key."""
    declared = {
        part: column
        for other in (policy.name, *policy.tables)
        for name, parts in key_columns(policy, other).items()
        if (column := policy.table(other).columns.get(name))
        for part in parts - {PERSON_ID}
    }
    found = dict(policy.table(table).columns)
    for name, parts in key_columns(policy, table).items():
        for part in sorted(parts & declared.keys()):
            found.setdefault(name, declared[part])
    return found
