"""The part of a census table that one chart can compare."""

import pyarrow as pa
import pyarrow.compute as pc

from reticent._tables.render.columns import key_names


def area_totals(table: pa.Table) -> pa.Table:
    """The totals of the largest areas that there are several of, or else of the one finest area.

    The first column is the level. Levels run from the whole geography down, and null means all.
    """
    level, *keys = key_names(table)
    whole = table.filter(pc.equal(table[level], table[level][0]))
    for name in keys:
        if whole[name].null_count < len(whole):  # the whole has no area code: this is an attribute
            table = table.filter(pc.is_null(table[name]))
    sizes = pc.value_counts(table[level]).to_pylist()
    chosen = next((each for each in sizes if each["counts"] > 1), sizes[-1])
    table = table.filter(pc.equal(table[level], chosen["values"]))
    return table.drop_columns([level, *(name for name in keys if table[name].null_count)])
