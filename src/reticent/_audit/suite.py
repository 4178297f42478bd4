"""All of Reticent's checks of itself, and their findings as one row a claim."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from reticent._audit.checks import learn, local, mechanisms, peers, service, synth, tables
from reticent._audit.findings import Check, Finding
from reticent._audit.replay import Diverged
from reticent._errors import QueryError, ReticentError, suggest
from reticent._extras import require
from reticent._sources.connection import one_database

QUICK_TRIALS, FULL_TRIALS = 10_000, 200_000
CHECKS = [
    *mechanisms.CHECKS,
    *tables.CHECKS,
    *synth.CHECKS,
    *service.CHECKS,
    *local.CHECKS,
    *peers.CHECKS,
    *learn.CHECKS,
]

Row = dict[str, Any]
"""A finding's fields, with a `verdict`: "passed", "violated", "failed" or "not run"."""


def select(prefixes: Sequence[str]) -> list[Check]:
    """The checks whose names start with any of these; with none, all of them."""
    names = [check.name for check in CHECKS]
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            parts = dict.fromkeys(name.split("/")[0] for name in names)
            hint = suggest(prefix, names if "/" in prefix else parts)
            raise QueryError(f"No check's name starts with {prefix!r}. {hint}")
    return [check for check in CHECKS if check.name.startswith(tuple(prefixes or [""]))]


def run(check: Check, trials: int) -> list[Row]:
    """A check that cannot finish has not passed, and does not stop the others."""
    try:
        for library in check.libraries:
            require(library)
    except ReticentError as missing:
        return [_unmeasured(check, "not run", str(missing))]
    findings, stopped = [], []
    try:
        with one_database():
            for finding in check.run(check.name, trials):
                findings.append(finding)
    except Diverged as cause:
        stopped = [_unmeasured(check, "violated", str(cause))]
    except Exception as error:
        stopped = [_unmeasured(check, "failed", f"it raised {type(error).__name__}: {error}")]
    return [*map(as_row, _merged(findings)), *stopped]


def as_row(finding: Finding) -> Row:
    return vars(finding) | {"verdict": "violated" if finding.violated else "passed"}


def _unmeasured(check: Check, verdict: str, problem: str) -> Row:
    blank = as_row(Finding(check.name, 0, 0, problem=problem))
    return blank | {"epsilon": None, "delta": None, "verdict": verdict}


def _merged(findings: Iterable[Finding]) -> Iterator[Finding]:
    """The statistical finding and the replay of the same claim, as one."""
    by_claim: dict[tuple[str, float, float], list[Finding]] = {}
    for each in findings:
        by_claim.setdefault((each.name, each.epsilon, each.delta), []).append(each)
    for same in by_claim.values():
        drawn = max(same, key=lambda each: -1 if each.lower_bound is None else each.lower_bound)
        replayed = max(same, key=lambda each: each.replays)
        problem = "; ".join(each.problem for each in same if each.problem) or None
        yield replace(drawn, replayed=replayed.replayed, replays=replayed.replays, problem=problem)
