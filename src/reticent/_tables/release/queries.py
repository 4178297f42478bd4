"""A release of SQL queries: from their statements to plans, and from outcomes to tables."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import TypeVar

import pyarrow as pa

from reticent._accounting import Account
from reticent._policy import Policy
from reticent._tables.engines.runs import Run
from reticent._tables.measure.limit_check import findings
from reticent._tables.measure.steps import Outcome, take_steps
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.receipt import Findings, Receipt, with_findings
from reticent._tables.plan.request import Request
from reticent._tables.relation.query import Lookup, Statement
from reticent._tables.release.delta_advice import delta_notes
from reticent._tables.release.limit_notes import limits_json, loss_notes
from reticent._tables.release.questions import Questions
from reticent._tables.release.receipts import batch_receipt, may_be_missing, receipt
from reticent._tables.release.results.answers import result_table
from reticent._tables.release.results.sizes import check_size

Part = TypeVar("Part")


class Queries:
    """Keeps the statements that were planned, and the public tables that they read."""

    statements: list[Statement]
    request: Request

    def __init__(
        self, questions: Questions, request: Request, published: Callable[[str], Lookup]
    ) -> None:
        self.questions, self.request, self.published = questions, request, cache(published)

    def read(self, policy: Policy) -> None:
        self.statements = self.questions.parsed(
            policy, self.published, weighted=self.request.weighted
        )
        for statement in self.statements:
            check_size(statement)

    def plans(
        self, policy: Policy, request: Request, accounts: Mapping[str, Account]
    ) -> list[Plan]:
        """One for each measurement of each statement. They divide its weight equally."""
        weighted = [
            (query, Fraction(weight, len(statement.measurements)))
            for statement, weight in zip(self.statements, self.questions.weights, strict=True)
            for query in statement.measurements
        ]
        return make_plans(policy, weighted, request, accounts)

    def planner(self, policy: Policy, accounts: Mapping[str, Account]) -> Sequence[Plan]:
        self.read(policy)
        return self.plans(policy, self.request, accounts)

    def by_statement(self, parts: Sequence[Part]) -> list[tuple[Statement, list[Part]]]:
        """`parts` has something for each plan."""
        rest = iter(parts)
        return [(each, [next(rest) for _ in each.measurements]) for each in self.statements]

    def answer(
        self, runs: Sequence[Run], accounts: Mapping[str, Account]
    ) -> tuple[list[pa.Table], Receipt]:
        missing = runs[0].plan.policy.budget.individual and may_be_missing(accounts)
        tables, receipts = [], []
        for statement, outcomes in self.by_statement([take_steps(run) for run in runs]):
            tables.append(result_table(statement, outcomes, self.published, missing=missing))
            receipts.append(joined([self._receipt(each, accounts) for each in outcomes]))
        return tables, self.receipt(receipts)

    def receipt(self, parts: Sequence[Receipt]) -> Receipt:
        named = dict(zip(self.questions.names, parts, strict=False))
        return batch_receipt(named) if named else parts[0]

    def _receipt(self, outcome: Outcome, accounts: Mapping[str, Account]) -> Receipt:
        plan, totals = outcome.plan, outcome.totals
        usual = receipt(plan, accounts)
        figures, checked = findings(plan, outcome.cut_offs, outcome.scaled)
        advice = delta_notes(plan, totals) if self.request.noise == "auto" else ()
        notes = [*checked, *loss_notes(plan, totals), *advice]
        found: Findings = {"limits": limits_json(plan, totals), "notes": notes}
        return with_findings(usual, found | {"cut_off": figures} if figures else found)


def joined(receipts: Sequence[Receipt]) -> Receipt:
    """Those of one statement's measurements, as one. The notes give each one's limits."""
    first, methods = receipts[0], {each["method"] for each in receipts}
    whole = first | {
        "method": methods.pop() if len(methods) == 1 else "mixed",
        "weights": {n: max(each["weights"][n] for each in receipts) for n in first["weights"]},
        "notes": list(dict.fromkeys(note for each in receipts for note in each["notes"])),
    }
    figures = [figure for each in receipts for figure in each.get("cut_off", ())]
    return whole | {"cut_off": figures} if figures else whole
