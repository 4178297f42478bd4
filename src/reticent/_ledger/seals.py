"""A chain of digests over every entry and answer, so that an edit to any of them shows.

There is no secret key: whoever can edit the ledger can also work the chain out again.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence

_SCHEMA = """CREATE TABLE seals (
    number INTEGER PRIMARY KEY, entry INTEGER, answer TEXT, digest TEXT NOT NULL
)"""
_ENTRY = "SELECT number, id, time, kind, request, paid FROM entries WHERE number = ?"
_ANSWER = "SELECT id, receipt, body FROM answers WHERE id = ?"

Record = tuple[int | None, str | None]
"""An entry's number or an answer's id, with None for the other."""


def has_seals(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = 'seals'").fetchone() is not None


def seal(
    db: sqlite3.Connection,
    *,
    entry: int | None = None,
    answer: tuple[str, str, bytes] | None = None,
) -> None:
    """Seal the record that was just written. A ledger with no seals gets one for each record.

    An answer is given as its row, which can be too large to read back quickly.
    """
    records: list[Record] = [(entry, answer and answer[0])]
    if not has_seals(db):
        db.execute(_SCHEMA)
        records, answer = _unsealed(db), None
    digest = last_seal(db)[1]
    for record in records:
        digest = _chained(digest, answer) if answer else _digest(db, digest, record) or ""
        db.execute("INSERT INTO seals VALUES (NULL, ?, ?, ?)", (*record, digest))


def last_seal(db: sqlite3.Connection) -> tuple[int, str]:
    """Its number and its digest, which stands for the whole history."""
    found = db.execute("SELECT number, digest FROM seals ORDER BY number DESC LIMIT 1").fetchone()
    return found or (0, "")


def sealed_entry(db: sqlite3.Connection, mark: tuple[int, str]) -> int | None:
    """The last entry that the seal of this number and digest stands for, if the ledger has it."""
    if not has_seals(db):
        return None
    found = db.execute(
        "SELECT entry FROM seals WHERE number <= :number AND entry IS NOT NULL "
        "AND EXISTS (SELECT 1 FROM seals WHERE number = :number AND digest = :digest) "
        "ORDER BY number DESC LIMIT 1",
        {"number": mark[0], "digest": mark[1]},
    ).fetchone()
    return int(found[0]) if found else None


def broken_seals(db: sqlite3.Connection) -> Iterator[str]:
    previous, expected = "", 1
    for number, entry, answer, digest in db.execute("SELECT * FROM seals ORDER BY number"):
        found = _digest(db, previous, (entry, answer))
        if number != expected:
            yield f"the record before {_name((entry, answer))} is missing with its seal"
        elif found != digest:
            yield f"{_name((entry, answer))} {'was edited' if found else 'is missing'}"
        previous, expected = digest, number + 1
    for record in _unsealed(db):
        yield f"{_name(record)} has no seal"


def _name(record: Record) -> str:
    entry, answer = record
    return f"entry {entry}" if answer is None else f"the answer {answer!r}"


def _unsealed(db: sqlite3.Connection) -> list[Record]:
    return db.execute(
        "SELECT number, NULL FROM entries UNION SELECT NULL, id FROM answers "
        "EXCEPT SELECT entry, answer FROM seals ORDER BY 2, 1"
    ).fetchall()


def _digest(db: sqlite3.Connection, previous: str, record: Record) -> str | None:
    entry, answer = record
    query, key = (_ENTRY, entry) if answer is None else (_ANSWER, answer)
    row = db.execute(query, (key,)).fetchone()
    return None if row is None else _chained(previous, row)


def _chained(previous: str, row: Sequence[object]) -> str:
    spelled = json.dumps([previous, *row], default=lambda body: hashlib.sha256(body).hexdigest())
    return hashlib.sha256(spelled.encode()).hexdigest()
