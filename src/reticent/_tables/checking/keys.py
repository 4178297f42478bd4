"""The keys by which other tables reach a table, and rows that reach no parent."""

from collections.abc import Iterator, Sequence

from reticent._policy.model import ForeignKey
from reticent._sources.columns import Fault
from reticent._tables.checking.rows import Problem, Rows


def faulty_keys(rows: Rows) -> Iterator[Problem]:
    """Guarantees, if it finds nothing, that no two rows share a key as `identity` reads it.

    A child row then has one parent at most, and so one person. No setting lets a repeat pass.
    """
    for key in rows.keys:
        aliases = [rows.ids[name] for name in key]
        # A key that is damaged is refused as such.
        blank = " OR ".join(f"{alias}_fault = {Fault.NO_ID}" for alias in aliases)
        count, places = rows.where(f"({blank}) AND {all_given(rows.owner)}")
        if count:
            message = missing_key(key, count)
            yield Problem("missing_key", ", ".join(key), message, count, places, refused=True)
        repeats = repeats_sql(rows.sql, aliases)
        if rows.one(f"SELECT EXISTS ({repeats})")[0]:
            shared = f"({', '.join(aliases)}) IN (SELECT {', '.join(aliases)} FROM ({repeats}))"
            count, places = rows.where(shared := f"{all_given(aliases)} AND {shared}")
            examples = rows.commonest(f"concat_ws(', ', {', '.join(aliases)})", shared)
            message = repeated_key(key, count)
            yield Problem(
                "repeated_key", ", ".join(key), message, count, places, examples, refused=True
            )


def all_given(aliases: Sequence[str]) -> str:
    """SQL for either engine, as is the next."""
    return " AND ".join(f"{alias} IS NOT NULL" for alias in aliases)


def repeats_sql(table: str, aliases: Sequence[str]) -> str:
    """Each key that several rows have, with their number as `n`."""
    key = ", ".join(aliases)
    return (
        f"SELECT {key}, count(*) AS n FROM {table} WHERE {all_given(aliases)} "
        f"GROUP BY {key} HAVING count(*) > 1"
    )


def missing_key(key: Sequence[str], count: int) -> str:
    return (
        f"{_rows_have(count)} no key in {_named(key)}, by which another table goes `through` this "
        "one. Give each row a key of its own, which is no word for a missing value or a total."
    )


def repeated_key(key: Sequence[str], count: int) -> str:
    return (
        f"{count:,} rows share their key in {_named(key)} with another, so a row that goes "
        "`through` it could belong to two people. Keys are read as ids are: 7, 7.0 and 007 are "
        "one. Remove the repeats or, in `on`, list all the columns that together tell rows apart."
    )


def orphans(child: Rows, parent: Rows, link: ForeignKey) -> Iterator[Problem]:
    """Both tables were read in one database."""
    ours = [f"CAST({child.ids[name]} AS VARCHAR)" for name in link.columns]
    theirs = ", ".join(
        f"CAST({parent.ids[name]} AS VARCHAR) AS k{at}" for at, name in enumerate(link.key)
    )
    same = " AND ".join(f"k{at} = {value}" for at, value in enumerate(ours))
    alone = (
        f"{all_given(ours)} AND NOT EXISTS (FROM (SELECT {theirs} FROM {parent.sql}) WHERE {same})"
    )
    count, places = child.where(alone)
    if count:
        message = (
            f"{_rows_have(count)} no parent: left out. No row of {link.table!r} has that "
            f"{_named(link.columns)} as its {_named(link.key)}."
        )
        examples = child.commonest(f"concat_ws(', ', {', '.join(ours)})", alone)
        yield Problem("no_parent", ", ".join(link.columns), message, count, places, examples)


def _named(columns: Sequence[str]) -> str:
    return " and ".join(map(repr, columns))


def _rows_have(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"
