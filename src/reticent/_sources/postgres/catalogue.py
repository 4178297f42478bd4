"""What the server's catalogue says of a table. No row is read.

Only numbers, and names that the server has quoted, go into SQL: never the policy's text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reticent._errors import DataError, suggest
from reticent._sources.headers import matches
from reticent._sources.postgres.sessions import Session

_NO_TABLES = {
    "v": "a view, which could mix people's rows",
    "m": "a materialised view, which could mix people's rows",
    "f": "a foreign table, which is outside the snapshot and could be a view",
}
_RELATIONS = """
SELECT c.oid::int8, nspname::text, relname::text, format('%I.%I', nspname, relname)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_|^information_schema$'
ORDER BY relispartition, nspname, relname
"""
# A table with its partitions and heirs. Other sessions' temporary heirs are never read.
_WITH_PARTS = """
WITH RECURSIVE parts(oid) AS (
    SELECT {oid}::oid
    UNION SELECT inhrelid FROM parts JOIN pg_inherits ON inhparent = parts.oid
    JOIN pg_class AS c ON c.oid = inhrelid WHERE relpersistence <> 't'
)"""
_KINDS = f"""{_WITH_PARTS}
SELECT oid::regclass::text, relkind::text FROM parts JOIN pg_class USING (oid)
ORDER BY oid <> {{oid}}
"""
_PARTS = f"""{_WITH_PARTS}
SELECT parts.oid::int8, nspname::text, relname::text
FROM parts JOIN pg_class USING (oid) JOIN pg_namespace AS n ON n.oid = relnamespace
"""
_RELATIVES = f"""{_WITH_PARTS}, relatives(oid) AS (
    SELECT oid FROM parts
    UNION SELECT inhparent FROM relatives JOIN pg_inherits ON inhrelid = relatives.oid
)
SELECT nspname || '.' || relname
FROM relatives JOIN pg_class USING (oid) JOIN pg_namespace AS n ON n.oid = relnamespace
"""
# The catalogue's tables show the snapshot, but its functions show the present.
_UNCHANGED = f"""{_WITH_PARTS}
SELECT bool_and(
    relfilenode = COALESCE(pg_relation_filenode(oid), 0)
    AND (oid <> {{oid}} OR oid = COALESCE(to_regclass(format('%I.%I', nspname, relname)), 0))
    AND (oid <> {{oid}} OR relkind <> 'p' OR
        ARRAY(SELECT oid FROM parts ORDER BY 1)
        = ARRAY(SELECT relid::oid FROM pg_partition_tree({{oid}}::oid) ORDER BY 1))
)
FROM parts JOIN pg_class USING (oid)
JOIN (SELECT oid AS relnamespace, nspname FROM pg_namespace) AS n USING (relnamespace)
"""
_RIGHTS = """
SELECT current_user::text, relnamespace::regnamespace::text,
    has_schema_privilege(relnamespace, 'USAGE'), has_any_column_privilege(oid, 'SELECT'),
    row_security_active(oid)
FROM pg_class WHERE oid = {oid}::oid
"""
# A domain is followed down to the type that it is made of.
_COLUMNS = """
WITH RECURSIVE typed(attnum, type, modifier) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = {oid}::oid AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT attnum, typbasetype, typtypmod
    FROM typed JOIN pg_type AS t ON t.oid = type WHERE typtype = 'd'
)
SELECT attname::text, quote_ident(attname),
    CASE WHEN typcategory IN ('A', 'C') THEN 'nested'
        WHEN typnamespace = 'pg_catalog'::regnamespace OR (typname, typtype) = ('citext', 'b')
        THEN typname::text ELSE '' END,
    modifier,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    COALESCE(has_column_privilege(attrelid, attnum, 'SELECT'), false),
    EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
    getdatabaseencoding() = 'SQL_ASCII'
FROM typed JOIN pg_type AS t ON t.oid = type JOIN pg_attribute USING (attnum)
WHERE typtype <> 'd' AND attrelid = {oid}::oid ORDER BY attnum
"""


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    type: str
    """The name of a built-in type, "citext", "nested" for an array or a record, or ""."""
    modifier: int
    """As in numeric(10, 2), packed. Negative if there is none."""
    labels: Sequence[str]
    """An enum's."""
    granted: bool
    loosely_compared: bool
    """Whether its collation takes different texts for equal."""
    unencoded: bool
    """Whether its database holds text as bytes of no stated encoding."""


@dataclass(frozen=True)
class Table:
    oid: int
    name: str
    sql: str
    columns: Sequence[Column]


class Part(NamedTuple):
    oid: int
    schema: str
    name: str


def find_table(session: Session, wanted: str | None) -> Table:
    """Refuses a table that would not give all its rows, as they are stored. Until the session
    ends, nobody can drop, empty or alter the table."""
    oid, name, sql = _choose(session, wanted)
    (_, own_kind), *parts = session.rows(_KINDS.format(oid=oid))
    if what := _NO_TABLES.get(own_kind):
        raise DataError(f"{name} is {what}. Name a table, or copy its rows into one.")
    if foreign := [part for part, kind in parts if kind == "f"]:
        raise DataError(
            f"{name} has rows in {foreign[0]}, {_NO_TABLES['f']}. Copy them into a table."
        )
    _check_rights(session, oid, name, sql)
    session.rows(f"SELECT 1 FROM {sql} LIMIT 0")  # LOCK would need a right to every column
    # A snapshot that is older than a TRUNCATE or a rewrite would find the table empty.
    if session.rows(_UNCHANGED.format(oid=oid)) != [(True,)]:
        raise changed(name)
    return Table(oid, name, sql, [Column(*row) for row in session.rows(_COLUMNS.format(oid=oid))])


def changed(name: str) -> DataError:
    return DataError(f"{name} was emptied, altered or replaced as it was being read. Try again.")


def relatives(session: Session, table: Table) -> list[str]:
    """The tables that share rows with it, as partitions, heirs or parents, and itself."""
    return [name for (name,) in session.rows(_RELATIVES.format(oid=table.oid))]


def parts_of(session: Session, wanted: str) -> tuple[Part, ...]:
    """A table with its partitions and heirs, or nothing if the name is not one table's."""
    listed = session.rows(_RELATIONS)
    if len(found := _named(listed, wanted)) != 1:
        return ()
    return tuple(Part(*row) for row in session.rows(_PARTS.format(oid=listed[found[0]][0])))


def _named(listed: Sequence[tuple[Any, ...]], wanted: str) -> list[int]:
    plain = wanted.replace('"', "")
    return (
        [at for at, (*_, quoted) in enumerate(listed) if quoted == wanted]
        or matches([f"{schema}.{name}".replace('"', "") for _, schema, name, _ in listed], plain)
        or matches([name.replace('"', "") for _, _, name, _ in listed], plain)
    )


def _choose(session: Session, wanted: str | None) -> tuple[int, str, str]:
    """A name without a schema must be the only one, so that no role's search path has a say."""
    listed = session.rows(_RELATIONS)
    names = [f"{schema}.{name}" for _, schema, name, _ in listed]
    if wanted is None:
        raise DataError(
            f"Name a table of {session.name} with `table` in the policy's [read], or with --table "
            f"for `reticent init`. {suggest('', names)}"
        )
    if not (found := _named(listed, wanted)):
        raise DataError(f"{session.name} has no table {wanted!r}. {suggest(wanted, names)}")
    if found[1:]:
        options = suggest("", [listed[at][3] for at in found])
        raise DataError(f"{session.name} has several tables named {wanted!r}. {options}")
    return listed[found[0]][0], names[found[0]], listed[found[0]][3]


def _check_rights(session: Session, oid: int, name: str, sql: str) -> None:
    ((role, schema, may_enter, may_read, filtered),) = session.rows(_RIGHTS.format(oid=oid))
    if None in (may_enter, may_read):  # it was dropped after the snapshot
        raise changed(name)
    if not (may_enter and may_read):
        right = f"SELECT ON {sql}" if may_enter else f"USAGE ON SCHEMA {schema}"
        raise DataError(f"The role {role!r} may not read {name}. It needs GRANT {right}.")
    if filtered:
        raise DataError(
            f"Row-level security could hide rows of {name} from the role {role!r}. Give the role "
            "BYPASSRLS, or copy the rows that it may see into another table."
        )
