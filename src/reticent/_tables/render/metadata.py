"""What a result's fields say about how to show them. It is stored with the release.

All of it follows from the policy and the SQL, but for which rows are subtotals.
"""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from reticent._policy import Column
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.query import TOTALS, Aggregate, Statement
from reticent._tables.render.presentation import Presentation
from reticent._tables.render.ranges import aggregate_range, derived_range
from reticent._tables.render.wording import key_text, one_line

ROLE = b"reticent.role"
"""On a column with no interval that is no key either. Without it, it would pass for one."""
MODE = {ROLE: b"mode"}
DERIVED = {ROLE: b"derived"}
"""For what is worked out from the noisy rows and has no interval, such as text or a condition."""

# The values of these are JSON.
RANGE = b"reticent.range"
"""The least and the most that a mean, variance or quantile can be."""
OUTER_RANGE = b"reticent.outer_range"
"""The same for what is worked out from them. It can be far too wide, so it only adds marks."""
TOTAL = b"reticent.total"
"""True for a count or a sum. It tells them from ratios, which have no range either."""
LABEL = b"reticent.label"
KEY_LABELS = b"reticent.labels"
"""From keys, as they are printed, to their labels."""
PERCENT = b"reticent.percent"
SUBTOTALS = b"subtotals"
"""The rows in which this key's NULL stands for all."""

_STATISTICS = {
    "count": "count",
    "sum": "total",
    "avg": "mean",
    "variance": "variance",
    "stddev": "standard deviation",
    "mode": "most common",
}
_QUANTILES = {0: "estimated minimum", 0.5: "median", 1: "estimated maximum"}


def column_metadata(
    column: Column | None, aggregate: Aggregate | None, name: str = ""
) -> dict[bytes, bytes]:
    """For the result's column `name`, which is `aggregate`, or else a key.

    `column` is the policy's column that it plainly is or aggregates, if there is one.
    """
    facts: dict[bytes, object] = {TOTAL: aggregate is not None and aggregate.kind in TOTALS}
    is_mode = aggregate is not None and aggregate.kind == "mode"
    if aggregate and (possible := aggregate_range(aggregate)):
        facts[RANGE] = possible
        facts[PERCENT] = aggregate.kind == "avg" and aggregate.whole and possible == (0, 1)
    if labels := column and column.labels:
        # A name that was given a space, as by AS "Poverty rate", is a label already.
        if labels.label and " " not in name.replace(labels.name, ""):
            facts[LABEL] = _label(one_line(labels.label), aggregate, share=bool(facts.get(PERCENT)))
        if aggregate is None or is_mode:
            facts[KEY_LABELS] = {key_text(key): one_line(text) for key, text in labels.keys.items()}
    return _encoded(facts) | (MODE if is_mode else {})


def derived_metadata(statement: Statement, expr: Expr, rows: float) -> dict[bytes, bytes]:
    """For a number with an interval that is worked out from the aggregates of so many rows."""
    return _encoded({OUTER_RANGE: derived_range(statement, expr, rows)})


def _label(label: str, aggregate: Aggregate | None, *, share: bool) -> str | None:
    if aggregate is None:
        return label
    statistic = "share" if share else _STATISTICS.get(aggregate.kind)
    if aggregate.fraction is not None:
        fraction = float(aggregate.fraction)
        statistic = _QUANTILES.get(fraction, f"percentile {100 * fraction:g}")
    return statistic and f"{label} ({statistic})"


def _encoded(facts: Mapping[bytes, object]) -> dict[bytes, bytes]:
    return {key: json.dumps(fact).encode() for key, fact in facts.items() if fact}


def fact(field: pa.Field, key: bytes) -> Any:
    """None if the field does not have it."""
    return json.loads((field.metadata or {}).get(key, b"null"))


def with_facts(table: pa.Table, name: str, facts: Mapping[bytes, object]) -> pa.Table:
    """Each of `facts` replaces the column's own. An empty one removes it."""
    field = table.field(name)
    kept = {key: value for key, value in (field.metadata or {}).items() if key not in facts}
    field = field.with_metadata(kept | _encoded(facts))
    return table.set_column(table.schema.get_field_index(name), field, table[name])


def presented(table: pa.Table, presentation: Presentation) -> pa.Table:
    """With the presentation's labels and percentages over those that were stored."""
    for field in table.schema:
        facts: dict[bytes, object] = {}
        if field.name in presentation.labels:
            facts[LABEL] = presentation.labels[field.name]
        if keys := presentation.key_labels(field.name):
            facts[KEY_LABELS] = (fact(field, KEY_LABELS) or {}) | keys
        if field.name in presentation.percent:
            facts[PERCENT] = True
        table = with_facts(table, field.name, facts) if facts else table
    return table
