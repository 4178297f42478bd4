"""From a policy file or mapping to a valid policy."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reticent._errors import PolicyError, suggest
from reticent._policy.budget import read_budget
from reticent._policy.columns import read_column
from reticent._policy.dialect import missing_numbers, read_dialect
from reticent._policy.joinables import read_joinables
from reticent._policy.labels import with_keys, with_labels
from reticent._policy.model import WHOLE, Column, Joinable, Limits, Policy, Spark
from reticent._policy.sections import CensusSection, LimitsSection, SparkSection, Top, section
from reticent._policy.synth import read_synth
from reticent._sources.postgres import check_address, check_policy_path

FORMAT_VERSION = 1
LARGEST_POLICY = 32 << 20  # bytes: room for a million keys
_MASTER = r"local(\[(\*|[1-9]\d*)(, ?\d+)?\])?|spark://\S+:\d+|yarn|k8s://\S+"


def read_policy(policy: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    """Paths are relative to the file, or to the working folder for a mapping."""
    if isinstance(policy, Mapping):
        raw = _with_paths_as_text(policy)
        if raw.get("ledger") is None:
            raise PolicyError(
                'A policy given as a mapping must name its `ledger`: a file, or ":memory:" for '
                "an experiment."
            )
        return _validated(raw, Path.cwd())
    if not isinstance(policy, str | os.PathLike):
        raise PolicyError("The policy must be a path or a mapping. Pass a frame as data=.")
    check_policy_path(policy)
    path = Path(policy).resolve()
    raw = {"name": path.stem, "ledger": f"{path.stem}.ledger"} | _load(path)
    return replace(_validated(raw, path.parent), file=path)


def _with_paths_as_text(settings: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any, depth: int) -> Any:
        if isinstance(value, Mapping) and depth:
            return {key: plain(each, depth - 1) for key, each in value.items()}
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return dict(plain(settings, 3))  # as deep as tables.NAME.source


def read_draft(file: Path) -> Policy:
    """A policy whose budget may not have been chosen yet. Nothing may be released under it."""
    check_policy_path(file)
    path = file.resolve()
    raw = {"name": path.stem} | _load(path) | {"ledger": ":memory:"}
    budget = raw.get("budget")
    if isinstance(budget, dict) and not budget.keys() & {"epsilon", "column", "tiers", "range"}:
        raw["budget"] = budget | {"epsilon": 1}
    return _validated(raw, path.parent)


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_POLICY + 1)
        if len(content) > LARGEST_POLICY:
            raise PolicyError(
                f"The policy {path} is over {LARGEST_POLICY >> 20} MB. Check that it is the "
                "policy and not the data, or list fewer keys."
            )
        return _parse(content)
    except OSError as error:
        raise PolicyError(
            f"The policy {path} cannot be read: {error.strerror}. Check the path."
        ) from None
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise PolicyError(
            f"Line {line} of the policy {path} is not UTF-8 text. Save it in that encoding."
        ) from None
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"The policy {path} is not valid TOML: {error}. Correct it.") from None


def _parse(content: bytes) -> dict[str, Any]:
    """TOML as editors save it: with or without a byte order mark, and with any line ending."""
    text = re.sub("\r\n?", "\n", content.decode("utf-8-sig"))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        if found == "`" or not found.isascii():  # pasted from a page, and hard to see
            name = unicodedata.name(found, "control character").lower()
            raise ValueError(f"{error}, where there is a {name}") from None
        raise


def _validated(raw: dict[str, Any], folder: Path) -> Policy:
    if raw.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise PolicyError(
            f"This policy has format {raw['format']!r}, and this Reticent reads format "
            f"{FORMAT_VERSION}. Upgrade Reticent."
        )
    top = section(raw, Top, "the policy")
    check_address(top.source or "", folder)
    if top.name is None or top.ledger is None:
        raise PolicyError("The policy needs a `name`: what SQL calls the table.")
    if (top.person is not None) == top.one_row_per_person:
        raise PolicyError(
            'The policy must say who is protected, in exactly one way: person = "COLUMN", or '
            "one_row_per_person = true."
        )
    limits = section(top.limits, LimitsSection, "[limits]")
    if limits.max_rows and (limits.max_rows_per_group or 0) > limits.max_rows:
        raise PolicyError("In [limits], max_rows_per_group is above max_rows. Lower it.")
    if top.one_row_per_person and max(limits.max_rows or 1, limits.max_rows_per_group or 1) > 1:
        raise PolicyError("one_row_per_person leaves nothing to limit. Remove [limits].")
    budget = read_budget(top.budget)
    if budget.individual and top.person is None:
        raise PolicyError(
            "Individual accounting keeps a balance under each id. Name the `person` column."
        )
    reading = read_dialect(top.read, [top.person, budget.column, *top.columns])
    columns = {name: read_column(name, column) for name, column in top.columns.items()}
    tables = read_joinables(top, reading, folder)
    census = section(top.census, CensusSection, "[census]")
    return Policy(
        name=top.name,
        folder=folder,
        source=top.source,
        ledger=top.ledger if top.ledger == ":memory:" else folder / top.ledger,
        person=top.person,
        budget=replace(budget, missing=missing_numbers(reading)),
        limits=Limits(limits.max_rows, limits.max_rows_per_group),
        columns=columns,
        reading=with_keys(
            with_labels(reading, columns, top.person, budget.column), top.name, tables
        ),
        spark=_spark(section(top.spark, SparkSection, "[spark]"), folder),
        memory_gb=top.memory_gb,
        tables=tables,
        exact_levels=_exact_levels(census, tables),
        weight=_weight(top.weight, columns),
        complete_columns=_complete_columns(census, top.columns),
        synth=read_synth(top.synth, columns),
    )


def _weight(name: str | None, columns: Mapping[str, Column]) -> str | None:
    if name is None:
        return None
    bounds = columns[name].bounds if name in columns else None
    if not (bounds and isinstance(bounds[0], float) and bounds[0] >= 0):
        raise PolicyError(
            f"`weight` must name a column of numbers with bounds from 0 up. Declare "
            f"[columns.{name}] with bounds = [0, the largest weight]."
        )
    return name


def _exact_levels(census: CensusSection, tables: Mapping[str, Joinable]) -> tuple[str, ...]:
    public = [table for table in tables.values() if table.public]
    known = [WHOLE, *(column for table in public for column in table.columns)]
    for level in census.exact:
        if level not in known:
            raise PolicyError(
                f"In [census], `exact` lists {level!r}, which is no column of a public table. "
                f"{suggest(level, known)}"
            )
    return tuple(census.exact)


def _complete_columns(census: CensusSection, columns: Mapping[str, object]) -> tuple[str, ...]:
    for name in census.complete:
        if name not in columns:
            raise PolicyError(
                f"In [census], `complete` lists {name!r}, which is not under [columns]. "
                f"{suggest(name, columns)}"
            )
    return tuple(census.complete)


def _spark(spark: SparkSection, folder: Path) -> Spark:
    if spark.master and not re.fullmatch(_MASTER, spark.master):
        raise PolicyError(
            f'`master` in [spark] cannot be {spark.master!r}. Write it like "spark://host:7077", '
            '"local[4]", "yarn" or "k8s://https://host:443".'
        )
    is_path = spark.folder is not None and "://" not in spark.folder
    return Spark(spark.master, str(folder / str(spark.folder)) if is_path else spark.folder)
