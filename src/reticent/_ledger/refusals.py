"""Why a ledger may not be started or charged, and what the custodian can do about it."""

import json
import os
import shlex
from pathlib import Path

from reticent._errors import PolicyError
from reticent._ledger.coverage import Coverage, relative
from reticent._ledger.record import Known, Shared


def gone(path: Path, coverage: Coverage, claims: list[Known], charges: int) -> PolicyError:
    named, moved_to = coverage.policy or path, _elsewhere(path, claims)
    if moved_to is not None and _exists(moved_to):
        remedy = f"It is now {moved_to}. {_using(moved_to, path, coverage)}"
    else:
        remedy = (
            f"If it was moved, bring it back with {_command(named, '--move-from FILE')}. If it is "
            f"lost, rebuild its spending with {_command(named, '--recover')}."
        )
    return PolicyError(
        f"The ledger {path} is missing. It held {counted(charges)}, which a new one would hand "
        f"back. Nothing was charged. {remedy} {_apart(path, coverage)}"
    )


def behind(path: Path, coverage: Coverage, claims: list[Known], charges: int) -> PolicyError:
    return PolicyError(
        f"{behind_text(path, claims, charges)} Nothing was charged. Use the latest ledger, or "
        f"carry what it spent into this one with {_command(coverage.policy or path, '--recover')}. "
        f"{_apart(path, coverage)}"
    )


def behind_text(path: Path, claims: list[Known], charges: int) -> str:
    lost = counted(charges) if charges else "the latest entries"
    if other := _elsewhere(path, claims):
        return f"The ledger {path} lacks {lost} made in another copy of it, {other}."
    return f"The ledger {path} lacks {lost} that it once held: it is an older copy, or another's."


def second(path: Path, coverage: Coverage, shared: Shared) -> PolicyError:
    other, data = shared.known, shared.mark.shown
    theirs = f"the ledger {other.path}"
    if other.path is None:
        theirs = "another ledger, since replaced"
        remedy = "Use that ledger, or one that took over this data from it."
    elif _exists(other.path):
        remedy = _using(other.path, path, coverage)
    else:
        remedy = (
            f"That file is missing. {_pointing_at(other.path, coverage.policy)}, and put it back "
            f"or rebuild its spending with {_command(other.path, '--recover')}."
        )
    if not shared.certain:
        remedy += (
            " It may be another table of that name, as one of the two is known by its address "
            "alone. That ledger's next charge settles it, if both roles may call "
            "pg_control_system()."
        )
    return PolicyError(
        f"The people of {data} have spent budget in {theirs}, and {path} would give them a second "
        f"budget. Nothing was charged. {remedy} {_apart(path, coverage)}"
    )


def counted(charges: int) -> str:
    return f"{charges} charge{'' if charges == 1 else 's'}"


def _elsewhere(path: Path, claims: list[Known]) -> Path | None:
    return next((known.path for known in claims if known.path not in {None, path}), None)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (no error if its folder is shut)


def _using(other: Path, path: Path, coverage: Coverage) -> str:
    pointing = _pointing_at(other, coverage.policy)
    if _exists(path):
        return f"{pointing}."
    flag = f"--move-from {shlex.quote(str(other))}"
    return f"{pointing}, or move it here with {_command(coverage.policy or path, flag)}."


def _pointing_at(ledger: Path, policy: Path | None) -> str:
    if policy is None:
        return "Name that ledger with --ledger or `ledger`"
    name = json.dumps(relative(ledger, policy.parent), ensure_ascii=False)
    return f"Name that ledger with `ledger = {name}` at the top of the policy"


def _apart(path: Path, coverage: Coverage) -> str:
    command = _command(coverage.policy or path, "--new-budget")
    return f"To start a separate budget, as for other people, run {command}."


def _command(file: Path, flag: str) -> str:
    return f"`reticent budget {shlex.quote(str(file))} {flag}`"
