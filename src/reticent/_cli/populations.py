"""The three ways to tell `advise` about a population: levels, a file of budgets, or a policy."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import reticent
from reticent._cli.terminal import say
from reticent._errors import DataError, QueryError, suggest
from reticent.personal._compare import population
from reticent.personal._planner import Floats, Population


def read_population(
    file: Path | None, levels: str | None, column: str | None, share: float
) -> Population:
    if (file is None) == (levels is None):
        raise QueryError("Give one of: a policy, a file of budgets, or --levels 0.1:700,1:300.")
    if file is None:
        budgets, people = _levels(levels or "")
    elif file.suffix.lower() == ".toml":
        budgets, people = _tiers(file)
    else:
        say("(private) This describes the file exactly. Publish it only if budgets are public.")
        return population(_budgets(file, column) * share, None)
    return population(budgets * share, people)


def _levels(text: str) -> tuple[Floats, Floats]:
    try:
        budgets, people = np.array([level.split(":") for level in text.split(",")], dtype=float).T
    except ValueError:
        raise QueryError(
            f"--levels {text!r} is not a list of budget:people. Write it as 0.1:700,1:300,inf:12."
        ) from None
    return budgets, people


def _tiers(policy: Path) -> tuple[Floats, Floats]:
    budget = reticent.open(policy)._runner.known_policy().budget
    if not budget.people:
        raise QueryError(
            "The tiers' sizes are unknown. Give each a rough public `people` in the policy, or buy "
            "them with `reticent sizes`."
        )
    budgets = [float(budget.limits[name].epsilon) for name in budget.people]
    return np.array(budgets), np.round(list(budget.people.values()))


def _budgets(file: Path, column: str | None) -> Floats:
    """Every cell must be a budget: skipping some would describe another population."""
    try:
        table = pa.parquet.read_table(file) if file.suffix.lower() == ".parquet" else _text(file)
    except (OSError, pa.ArrowException, UnicodeError):
        raise DataError(
            f"{file} cannot be read. Give a CSV or Parquet file, or one budget a line."
        ) from None
    names = table.column_names
    if column is None and len(names) > 1:
        raise QueryError(f"Say with --column where the budgets are. {suggest('', names)}")
    if column is not None and column not in names:
        raise DataError(f"{file} has no column {column!r}. {suggest(column, names)}")
    cells = table.column(names.index(column) if column else 0)
    try:
        return np.asarray(cells.cast(pa.float64()).to_numpy())
    except pa.ArrowException:
        raise DataError(
            f"Some budgets in {file} are not numbers. Write each as 0.5 or inf."
        ) from None


def _text(file: Path) -> pa.Table:
    with file.open(encoding="utf-8-sig") as stream:
        first = stream.readline()
    try:
        float(first)
    except ValueError:
        return pa.csv.read_csv(file)
    return pa.csv.read_csv(file, pa.csv.ReadOptions(column_names=["budget"]))
