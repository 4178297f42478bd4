"""What the `local` commands print."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from reticent._cli.options import RowFormat
from reticent._cli.terminal import emit, prose, say, table_text
from reticent._tables.render.plain import csv_text, json_text
from reticent._tables.render.wording import to_precision

if TYPE_CHECKING:
    from reticent.local import Collector, Frequencies, Mean, Protocol
    from reticent.local._estimates import Comparison

_COUNT_COLUMNS = ["value", "count", "count_low", "count_high", "consistent", "p_value"]


def protocol(made: "Protocol[Any]") -> str:
    levels = " or ".join(f"{level:g}" for level in made.levels)
    size = f"{made.report_bytes:,} byte{'s' * (made.report_bytes != 1)}"
    each = " for each remembered answer" if math.isfinite(made.lifetime_epsilon) else ""
    return f"{made.name} at epsilon {levels}{each}, with {size} a report."


def plan(found: Mapping[str, Any], numeric: bool) -> str:
    def cells(row: Mapping[str, Any]) -> list[str]:
        return [f"{row['people']:,}", f"{row['error']:.3g}"]

    rows = [
        [
            row["protocol"] + " (auto)" * (row["protocol"] == found["auto"] and not numeric),
            *cells(row),
            f"{row['bytes']:,}",
        ]
        for row in found["local"]
    ]
    rows.append(["central model", *cells(found["central"]), ""])
    of = "the mean, at worst" if numeric else "a value's share"
    return (
        table_text(["protocol", "people", "error", "bytes a report"], rows, "<>>>")
        + "\n"
        + prose(
            f"The error is the root mean squared error of {of}, from noise alone. A 95% margin is "
            "about twice that. In the central model a trusted curator sees the raw values."
        )
    )


def comparison(found: "Comparison") -> str:
    cutoff = f"cut-off: {found.people:,} people, all at epsilon {found.cutoff:g}"
    rows = [
        ["each at their own level, weighted", f"{found.weighted_error:.3g}"],
        [cutoff, f"{found.cutoff_error:.3g}"],
    ]
    return table_text(["method", "predicted error"], rows, "<>") + prose(
        f"The best single cut-off has {found.ratio:.2f} times the mean squared error."
    )


def intake(source: "Collector[Any] | Frequencies | Mean") -> str:
    aside = ""
    if source.malformed or source.foreign:
        aside = (
            f" Set aside: {source.malformed:,} malformed, and {source.foreign:,} made under other "
            "parameters."
        )
    return f"Reports counted: {source.reports:,}.{aside}"


def send(found: "Frequencies | Mean", format: RowFormat, significant: bool) -> None:
    """The rows go to standard output. Unless they are JSON, the rest goes to standard error."""
    from reticent.local import Mean

    if isinstance(found, Mean):
        header, rows = ["mean", "mean_low", "mean_high"], [(found.value, found.low, found.high)]
    else:
        header, rows = _COUNT_COLUMNS, _count_rows(found, significant)
    if format == "json":
        facts = {
            name: getattr(found, name) for name in ("reports", "malformed", "foreign", "notes")
        }
        versus = found.comparison and asdict(found.comparison) | {"ratio": found.comparison.ratio}
        named = [dict(zip(header, row, strict=True)) for row in rows]
        emit(json_text({"rows": named, **facts, "comparison": versus}))
        return
    if format == "csv":
        emit(csv_text(header, rows))
    elif isinstance(found, Mean):
        emit(table_text(["mean", "95% interval"], [_with_interval(*rows[0])], "><"))
    else:
        emit(_count_table(rows, found.reports))
    say()
    say(intake(found))
    for note in found.notes:
        say(f"- {note}")
    if found.comparison:
        say()
        for line in comparison(found.comparison).splitlines():
            say(line)


def _count_rows(found: "Frequencies", significant: bool) -> list[Any]:
    figures = (found.counts, found.low, found.high, found.consistent, found.p_values)
    rows = list(zip(found.values, *(column.tolist() for column in figures), strict=True))
    if not significant:
        return rows
    by_value = {row[0]: row for row in rows}
    return [by_value[value] for value in found.significant()]


def _count_table(rows: list[Any], reports: int) -> str:
    shown = [
        [
            str(value),
            f"{count:z,.0f}",
            f"{low:z,.0f} to {high:z,.0f}",
            f"{consistent:,.0f}",
            f"{consistent / max(reports, 1):.1%}",
        ]
        for value, count, low, high, consistent, _ in rows
    ]
    return table_text(["value", "count", "95% interval", "consistent", "share"], shown, "<><>>")


def _with_interval(*figures: float) -> list[str]:
    value, low, high = (to_precision(part, (figures[2] - figures[1]) / 2) for part in figures)
    return [value, f"{low} to {high}"]
