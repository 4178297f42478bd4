"""Why a ledger may not be started or charged, and what the custodian can do about it."""

import json
import os
import shlex
from pathlib import Path

from reticent._errors import PolicyError
from reticent._ledger.coverage import Coverage, relative
from reticent._ledger.record import Known


def gone(path: Path, coverage: Coverage, charges: int) -> PolicyError:
    return PolicyError(
        f"The ledger {path} is missing. It held {counted(charges)}, which a new one would hand "
        f"back. Nothing was charged. Put it back, or rebuild its spending with "
        f"{_command(coverage.policy or path, '--recover')}. {_apart(path, coverage)}"
    )


def behind(path: Path, coverage: Coverage, claims: list[Known], charges: int) -> PolicyError:
    return PolicyError(
        f"{behind_text(path, claims, charges)} Nothing was charged. Use the latest ledger, or carry "
        f"what it spent into this one with {_command(coverage.policy or path, '--recover')}. "
        f"{_apart(path, coverage)}"
    )


def behind_text(path: Path, claims: list[Known], charges: int) -> str:
    lost = counted(charges) if charges else "the latest steps"
    elsewhere = [known.path for known in claims if known.path not in {None, path}]
    if elsewhere:
        return f"The ledger {path} is a copy of {elsewhere[0]}, and lacks {lost} made there."
    return f"The ledger {path} lacks {lost} that it once held, so it is an older copy or another."


def second(path: Path, coverage: Coverage, other: Known, data: Path) -> PolicyError:
    if other.path is None:
        theirs, remedy = "another ledger, since replaced", "Use the ledger that replaced it."
    else:
        theirs, remedy = f"the ledger {other.path}", _pointing_at(other.path, coverage.policy)
        if not os.path.exists(other.path):  # noqa: PTH110 (no error if its folder is shut)
            remedy += (
                " That file is missing, so first put it back, or rebuild its spending with "
                f"{_command(other.path, '--recover')}."
            )
    return PolicyError(
        f"The people of {data} have spent budget in {theirs}, and {path} would give them a second "
        f"budget. Nothing was charged. {remedy} {_apart(path, coverage)}"
    )


def counted(charges: int) -> str:
    return f"{charges} charge{'s' * (charges != 1)}"


def _pointing_at(ledger: Path, policy: Path | None) -> str:
    if policy is None:
        return "Name that ledger instead, with --ledger or `ledger`."
    name = json.dumps(relative(ledger, policy.parent), ensure_ascii=False)
    return f"Use that one, with `ledger = {name}` at the top of the policy."


def _apart(path: Path, coverage: Coverage) -> str:
    command = _command(coverage.policy or path, "--new-budget")
    return f"If these are other people, say so with {command}."


def _command(file: Path, flag: str) -> str:
    return f"`reticent budget {shlex.quote(str(file))} {flag}`"
