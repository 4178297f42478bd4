"""A synthetic table's first rows and its relationships, as finished text."""

import pyarrow as pa

from reticent._tables.plan.receipt import Synthetic
from reticent._tables.render.metadata import LABEL, fact
from reticent._tables.render.wording import NULL, Grid, key_text

LEGEND = (
    "Each figure is a share of the rows. Strength: how many would be in another cell if the "
    "columns were unrelated. Misfit: how many differ from the noisy counts. Noise: how far those "
    "counts are from the real ones. Off by at most: how many differ from the real table, with 95% "
    "confidence."
)


def headings(table: pa.Table) -> dict[str, str]:
    return {field.name: fact(field, LABEL) or field.name for field in table.schema}


def first_rows_grid(table: pa.Table, most: int) -> Grid:
    columns = (each.to_pylist() for each in table.slice(0, most).columns)
    rows = [[NULL if v is None else key_text(v) for v in row] for row in zip(*columns, strict=True)]
    return Grid(table.column_names, rows, ">" * table.num_columns)


def relationships_grid(synthetic: Synthetic, table: pa.Table) -> Grid:
    heading = headings(table)
    rows = [
        [
            " x ".join(heading[name] for name in each["columns"]),
            f"{each['cells']:,}",
            f"{each['strength']:.1%}",
            f"{each['misfit']:.1%}",
            f"{each['noise']:.1%}",
            f"{each['distance_high']:.1%}",
        ]
        for each in synthetic["measured"]
        if len(each["columns"]) > 1
    ]
    header = ["columns", "cells", "strength", "misfit", "noise", "off by at most"]
    return Grid(header, rows, "<>>>>>")
