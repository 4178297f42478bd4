"""`Table.synthesize`: from a request to a stored release, by way of the table's runner."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, cast

import numpy as np
from msgspec import structs

from reticent._accounting import Account, after_paying
from reticent._errors import QueryError
from reticent._ledger.id_locks import id_lock
from reticent._ledger.rows import RECOVERED
from reticent._noise import random_bytes
from reticent._policy import Policy
from reticent._progress import working
from reticent._sources.connection import one_database
from reticent._sources.postgres import one_snapshot
from reticent._synth.amounts import with_tails
from reticent._synth.journal import Journal
from reticent._synth.planning import Synthesis, plan_synthesis
from reticent._synth.question import Question, read_question
from reticent._synth.receipts import focus_notes, paid_receipt, planned_receipt
from reticent._synth.release import Generator, SyntheticRelease
from reticent._synth.rounds import Rounds, count_columns
from reticent._synth.stored import VERSION, Measurements, from_body, to_table
from reticent._tables.engines.runs import Run
from reticent._tables.measure.steps import Outcome, take_steps
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.options import SynthOptions, read_id
from reticent._tables.plan.receipt import Receipt
from reticent._tables.plan.request import Request, read_request
from reticent._tables.release.runner import ReleaseRunner
from reticent._tables.render.answer import Asked
from reticent._threads import on_ctrl_c

KIND = "synth"
_CUT_SHORT = (
    "Warning: this release stopped before it had measured all that it paid for. Its rows come from "
    "the marginals that were stored by then, and keep less than they would have."
)

_log = logging.getLogger("reticent")


def synthesize(
    runner: ReleaseRunner,
    columns: object,
    focus: object,
    rows: object,
    options: SynthOptions,
    *,
    plan: bool = False,
) -> SyntheticRelease | Receipt:
    question = read_question(columns, focus, rows)
    given = {name for name, value in options.items() if value is not None}
    if given == {"id"} and not (plan or question.to_json()):
        return shown(runner, read_id(options["id"]), question.rows)
    request, id = read_request(options, SynthOptions)
    job = Job(runner, question, request, id or secrets.token_hex(6))
    with one_database():
        if not plan:
            return job.publish()
        (planned,) = runner.plan(job.planner, request.engine)
    after = after_paying(runner.ledger.accounts(), planned.paid)
    return planned_receipt(job.synthesis, question.rows, after)


def shown(runner: ReleaseRunner, id: str, rows: int | None = None) -> SyntheticRelease:
    """A stored release, with its own rows or with so many. It is free."""
    with id_lock(runner.ledger, id):
        generator = stored_generator(runner, id)
    return generator.release(rows)


def stored_generator(runner: ReleaseRunner, id: str) -> Generator:
    """Assumes the id's lock, so that a release without an answer is not one that still runs."""
    ledger, entry = runner.ledger, runner.ledger.entry(id)
    if entry is not None and entry.kind == RECOVERED:
        runner.show(id)  # which says that it was lost
    if entry is None or entry.kind != KIND:
        raise QueryError(
            f"No synthetic table has the id {id!r}. Give epsilon to make one, or look in "
            "`reticent history POLICY`."
        )
    if not entry.answered and (found := Journal(ledger, id).read()):
        measurements, receipt = found
        receipt["notes"].insert(0, _CUT_SHORT)
        runner.store(KIND, entry.request, id, [to_table(measurements)], receipt)
    else:
        plain, body = ledger.answer(id)
        measurements, receipt = from_body(body, id), cast(Receipt, plain)
    return Generator(id, Asked(KIND, entry.request), receipt, measurements, runner.policy.memory_gb)


class Job:
    synthesis: Synthesis
    """The one that was planned last, and so charged."""

    def __init__(
        self, runner: ReleaseRunner, question: Question, request: Request, id: str
    ) -> None:
        self._runner, self._question, self._request, self._id = runner, question, request, id
        self._asked: dict[str, Any] = question.to_json() | request.to_json()

    def planner(self, policy: Policy, accounts: Mapping[str, Account]) -> list[Plan]:
        self.synthesis = plan_synthesis(policy, self._question, self._request, accounts)
        return [self.synthesis.plan]

    def publish(self) -> SyntheticRelease:
        runner, id = self._runner, self._id
        try:
            with id_lock(runner.ledger, id), working("Working"):
                if (entry := runner.ledger.entry(id)) is None:
                    generator = self._measured(*self.paid())
                elif entry.kind == RECOVERED or (entry.kind, entry.request) == (KIND, self._asked):
                    generator = stored_generator(runner, id)
                else:
                    raise QueryError(
                        f"The id {id!r} belongs to another request. Choose another id."
                    )
            return generator.release(self._question.rows)
        except KeyboardInterrupt:
            _log.warning("Stopped. %s", self._fate())
            raise

    def _fate(self) -> str:
        ledger, id = self._runner.ledger, self._id
        if (entry := ledger.entry(id)) is None:
            return "Nothing was charged."
        if not (entry.answered or Journal(ledger, id).read()):
            return f"Release {id!r} was charged and has no answer."
        return (
            f"Release {id!r} was charged, and its marginals are stored. Get its rows free with "
            f"`reticent synth POLICY --id {id} --output FILE`."
        )

    def paid(self) -> tuple[Outcome, Mapping[str, Account]]:
        """The engine is closed, and the source confirmed, before any marginal is measured."""

        def steps(runs: Sequence[Run], after: Mapping[str, Account]) -> tuple[Outcome, Any]:
            return take_steps(runs[0]), after

        engine = self._request.engine
        with one_snapshot():
            return self._runner.run(KIND, self._asked, self._id, self.planner, steps, engine)

    def _measured(self, outcome: Outcome, after: Mapping[str, Account]) -> Generator:
        assert outcome.marginals is not None
        runner, synthesis, journal = (
            self._runner,
            self.synthesis,
            Journal(self._runner.ledger, self._id),
        )
        receipt, seed = paid_receipt(synthesis, outcome, after), int.from_bytes(random_bytes(7))
        total, restored, sample_size = _counted(outcome)
        with _ctrl_c_put_off() as going, closing(outcome.marginals) as noisy:
            columns, marginals, amounts = count_columns(synthesis, noisy, total)
            conditions, rows = synthesis.rules.conditions, self._question.rows
            found = Measurements(
                VERSION, columns, conditions, marginals, sample_size, restored, rows, seed
            )
            so_far = with_tails(columns, amounts, marginals)
            journal.begin(structs.replace(found, columns=so_far), receipt)
            rounds = Rounds(synthesis, noisy, columns, marginals, np.random.default_rng(seed))
            for more in rounds(going):
                journal.add(more)
                found = structs.replace(found, marginals=found.marginals + more)
            found = structs.replace(found, columns=with_tails(columns, amounts, found.marginals))
            receipt["notes"] += focus_notes(synthesis, found)
            runner.store(KIND, self._asked, self._id, [to_table(found)], receipt)
        asked = Asked(KIND, self._asked)
        return Generator(self._id, asked, receipt, found, runner.policy.memory_gb)


def _counted(outcome: Outcome) -> tuple[float, float, float | None]:
    """What each marginal adds up to, and `restored` and `sample_size` of the measurements.

    As in a query, what a limit took off is put back only if the release chose the limit.
    """
    plan, counts = outcome.plan, []
    for at, (measure, totals) in enumerate(zip(plan.measures, outcome.totals, strict=True)):
        least = plan.error_model(at).deviation
        scaled, whole = (
            max(float(e["present"].sum()), least) for e in (totals.scaled, totals.whole)
        )
        counts.append((scaled * measure.unit_rows, 1 if plan.limits else max(whole / scaled, 1)))
    (total, restored), *plain = counts
    return total, restored, plain[0][0] * plain[0][1] if plain else None


@contextmanager
def _ctrl_c_put_off() -> Iterator[Callable[[], bool]]:
    """Yields whether Ctrl-C is yet to be pressed. It is raised at the end, or if pressed again."""
    pressed = False

    def note(*_: object) -> None:
        nonlocal pressed
        if pressed:
            raise KeyboardInterrupt
        pressed = True

    with on_ctrl_c(note):
        yield lambda: not pressed
    if pressed:
        raise KeyboardInterrupt
