"""The check of a table's keys on all its rows, of which the driver may have checked only some."""

from reticent._errors import DataError
from reticent._sources import Source
from reticent._sources.selection import Wanted
from reticent._tables.checking.keys import all_given, missing_key, repeated_key, repeats_sql
from reticent._tables.checking.rows import SHOWN, id_columns
from reticent._tables.engines.spark.selection import select
from reticent._tables.engines.spark.session import Frame
from reticent._tables.engines.spark.workspace import SparkSpace


def select_with_checked_keys(
    space: SparkSpace, table: str, source: Source, wanted: Wanted, *, numbered: bool = False
) -> Frame:
    """As `select`. Guarantees that no two rows share any key by which the policy reaches the table.

    The test is of the copy that the release will read, and of every key, whichever are `wanted`.
    """
    keys = space.policy.keys_of(table)
    if not keys:
        return select(space, source, wanted, numbered=numbered)
    found = id_columns(space.policy, table, wanted)
    rows = select(space, source, found.wanted, numbered=numbered)
    if space.paid:  # or else the copy is empty
        view = space.view(rows)
        for key in keys:
            if fault := _fault(space, view, key, [found.ids[name] for name in key], found.owner):
                raise DataError(f"(private) In {table!r}: {fault} Nothing was charged.")
    return rows.drop(*(found.wanted.keys() - wanted.keys()))


def _fault(
    space: SparkSpace, view: str, key: tuple[str, ...], aliases: list[str], owner: list[str]
) -> str | None:
    blank = f"{all_given(owner)} AND NOT ({all_given(aliases)})"
    repeats = repeats_sql(view, aliases)
    (counts,) = space.fetch(
        f"SELECT (SELECT count(*) FROM {view} WHERE {blank}) AS missing, "
        f"(SELECT sum(n) FROM ({repeats})) AS repeated"
    ).to_pylist()
    if counts["missing"]:
        return missing_key(key, counts["missing"])
    if not counts["repeated"]:
        return None
    written = ", ".join(f"CAST({alias} AS STRING)" for alias in aliases)
    commonest = space.fetch(
        f"SELECT left(concat_ws(', ', {written}), 40) AS shown FROM ({repeats}) "
        f"ORDER BY n DESC, shown LIMIT {SHOWN}"
    )
    shown = ", ".join(map(repr, commonest["shown"].to_pylist()))
    return f"{repeated_key(key, counts['repeated'])} [Commonest: {shown}]"
