"""A public table, read whole. Planning may use all of it."""

from dataclasses import replace

from reticent._policy import Policy
from reticent._policy.readers import column_reader
from reticent._sources import Source, connect, select
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.query import Lookup


def read_lookup(policy: Policy, table: str, source: Source) -> Lookup:
    columns, repeats = dict(policy.tables[table].columns), {}
    source.check(list(columns))
    with connect() as db:
        wanted = {f"c{at}": (n, column_reader(c)) for at, (n, c) in enumerate(columns.items())}
        db.execute(f"CREATE TEMP TABLE lookup AS {select(db, source, wanted)}")
        for alias, (name, _) in wanted.items():
            column = columns[name]
            usable = f"isfinite({alias})" if column.type in {"number", "integer"} else "TRUE"
            counts = db.sql(
                f"SELECT {alias}, {usable}, count(*) FROM lookup WHERE {alias} IS NOT NULL "
                "GROUP BY 1 ORDER BY 1"
            ).to_arrow_table()
            keys = counts[0].filter(counts[1])
            if column.keys is None and 0 < len(keys) <= MOST_GROUPS:
                columns[name] = replace(column, keys=tuple(keys.to_pylist()))
            repeats[name] = int(counts[2].to_numpy().max(initial=1))
        rows = db.sql("FROM lookup").to_arrow_table().select(list(wanted))
    return Lookup(columns, rows.rename_columns(list(columns)), repeats)
