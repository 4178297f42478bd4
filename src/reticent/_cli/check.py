"""`check`: a private report on how the source fits the policy."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from reticent._cli import options
from reticent._cli.terminal import emit, prose, table_text
from reticent._errors import DataError
from reticent._tables.render.plain import json_text

app = typer.Typer()

_PRIVATE = (
    "(private) These are exact figures from the rows. Do not publish them, or copy them into the "
    "policy as bounds, keys, limits or sizes."
)


@app.command()
def check(policy: options.Policy, format: options.Formatted = options.Format.table) -> None:
    """Report, for your eyes only, what in the source does not fit the policy. Spends nothing."""
    from reticent._policy.reading import read_draft
    from reticent._tables.checking.report import inspect

    report = inspect(read_draft(policy))
    if format == "json":
        emit(json_text(report))
    else:
        folder = policy.resolve().parent
        tables = ("".join(_table(name, table, folder)) for name, table in report["tables"].items())
        emit("\n".join([prose(_PRIVATE), *tables, "Nothing was spent.\n"]))
    if report["refused"]:
        raise DataError("(private) Queries are refused until the report's refusals are settled.")


def _table(name: str, table: Mapping[str, Any], folder: Path) -> Iterator[str]:
    from reticent._tables.checking.rows import Problem

    people = "" if table["people"] is None else f", {table['people']:,} people"
    yield prose(f"{name}: {table['rows']:,} rows{people}")
    if table["people"]:
        spread = table["rows_a_person"]
        yield prose(
            f"Rows a person: {spread['median']:,} at the median, {spread['95%']:,} at the 95th "
            f"percentile, {spread['most']:,} at most."
        )
    if over := table.get("people_over_max_rows"):
        yield prose(f"People over max_rows, who will be scaled down: {over:,}.")
    if tiers := table.get("tiers"):
        sizes = [*tiers["people"].items(), ("left out", tiers["left_out"])]
        yield prose(f"People by tier: {', '.join(f'{tier} {n:,}' for tier, n in sizes)}.")
    if table["missing"]:
        rows = [
            [column, f"{table['rows'] - missing:,}", f"{missing:,}"]
            for column, missing in table["missing"].items()
        ]
        yield "\n" + table_text(["column", "values", "missing"], rows, "<>>")
    yield "\nProblems:\n" if table["problems"] else "\nNo problems found.\n"
    for problem in (Problem(**each) for each in table["problems"]):
        yield prose(f"- {'Refused: ' * problem.refused}{problem.message}")
        yield from (prose(f"  {line}") for line in problem.details(folder))
        for at, setting in enumerate(problem.settings):
            yield prose(f"  {'Or' if at else 'To paste under [read]'}: {setting}")
