"""A release of SQL queries: from their statements to plans, and from outcomes to tables."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache

import pyarrow as pa

from reticent._accounting import Account
from reticent._errors import summary
from reticent._policy import Policy
from reticent._tables.engines.runs import Run
from reticent._tables.measure.limit_check import findings
from reticent._tables.measure.steps import Outcome, take_all_steps
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.planning import make_plans
from reticent._tables.plan.receipt import Findings, Receipt, with_findings
from reticent._tables.plan.request import Request
from reticent._tables.relation.query import Lookup, Statement
from reticent._tables.release.delta_advice import delta_notes
from reticent._tables.release.limit_notes import limits_json, loss_notes
from reticent._tables.release.parts import Part, outcome_of, part_of
from reticent._tables.release.questions import Questions
from reticent._tables.release.receipts import batch_receipt, may_be_missing, receipt
from reticent._tables.release.results.answers import result_notes, result_table
from reticent._tables.release.results.sizes import check_size
from reticent._tables.release.sharing import Sharing


class Queries:
    """Keeps the statements that were planned, and the public tables that they read."""

    statements: list[Statement]
    request: Request
    _sharing: Sharing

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
        """A statement's measurements divide its weight equally, and then some become one."""
        weighted = [
            (query, Fraction(weight, len(statement.measurements)))
            for statement, weight in zip(self.statements, self.questions.weights, strict=True)
            for query in statement.measurements
        ]
        askers = [at for at, each in enumerate(self.statements) for _ in each.measurements]

        def merge(apart: list[Plan]) -> list[Plan]:
            self._sharing = Sharing(apart, askers, request)
            return self._sharing.plans()

        return make_plans(policy, weighted, request, accounts, merge)

    def planner(self, policy: Policy, accounts: Mapping[str, Account]) -> Sequence[Plan]:
        self.read(policy)
        return self.plans(policy, self.request, accounts)

    def by_statement(self, plans: Sequence[Plan]) -> list[tuple[Statement, list[Plan]]]:
        """Each measurement's part of the plans that were made last."""
        return [*zip(self.statements, self._sharing.parts(plans, part_of), strict=True)]

    def answer(
        self, runs: Sequence[Run], accounts: Mapping[str, Account]
    ) -> tuple[list[pa.Table], Receipt]:
        return self.results(list(take_all_steps(runs)), accounts)

    def results(
        self, measured: Sequence[Outcome], accounts: Mapping[str, Account]
    ) -> tuple[list[pa.Table], Receipt]:
        """From noisy values alone."""
        missing = measured[0].plan.policy.budget.individual and may_be_missing(accounts)
        parts = self._sharing.parts(measured, outcome_of)
        tables, receipts = [], []
        for statement, outcomes in zip(self.statements, parts, strict=True):
            tables.append(result_table(statement, outcomes, self.published, missing=missing))
            distinct = {id(each): each for each in outcomes}.values()
            whole = joined([self._receipt(each, accounts) for each in distinct])
            receipts.append(with_findings(whole, {"notes": [*result_notes(statement)]}))
        return tables, self.receipt(receipts)

    def receipt(self, parts: Sequence[Receipt]) -> Receipt:
        if not (names := self.questions.names):
            return parts[0]
        notes = (_sharing_notes([names[at] for at in each]) for each in self._sharing.companions())
        each = zip(names, parts, notes, strict=True)
        return batch_receipt({n: part | {"notes": part["notes"] + more} for n, part, more in each})

    def _receipt(self, outcome: Outcome, accounts: Mapping[str, Account]) -> Receipt:
        plan, totals = outcome.plan, outcome.totals
        usual = receipt(plan, accounts)
        figures, checked = findings(plan, outcome.clipping_losses, outcome.scaled)
        advice = delta_notes(plan, totals) if self.request.noise == "auto" else ()
        notes = [*checked, *loss_notes(plan, totals), *advice]
        limits = limits_json(plan, totals)
        if isinstance(plan, Part) and plan.added > 1 and plan.limits is None:
            limits["finer_groups"] = True
        found: Findings = {"limits": limits, "notes": notes}
        return with_findings(usual, found | {"cut_off": figures} if figures else found)


def _sharing_notes(others: Sequence[str]) -> list[str]:
    if not others:
        return []
    named = summary([repr(name) for name in others])
    return [
        f"Measured together with {named}, so their budgets add up and their errors go together."
    ]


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
