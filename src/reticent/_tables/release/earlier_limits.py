"""Limits that earlier releases chose, which tell `plan` what to expect. All is public."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from reticent._errors import QueryError
from reticent._ledger import Ledger
from reticent._policy import Policy
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Measure, share_totals
from reticent._tables.plan.sizes import size_of
from reticent._tables.relation.expressions import TRUE
from reticent._tables.relation.query import Query
from reticent._tables.relation.same_names import with_same_names
from reticent._tables.sql.catalog import Published
from reticent._tables.sql.parse import parse

_MOST_RELEASES = 100  # that are looked at, newest first


@dataclass(frozen=True)
class EarlierLimit:
    release: str
    query: Query
    measure: Measure
    power: int
    rows: float
    """The limit, times how much wider than its noise the release's intervals were."""

    def fits(self, plan: Plan, at: int) -> bool:
        """Whether it was chosen for the same totals of the same rows."""
        then = self.query.source, self.query.where, self.query.groups, self.measure, self.power
        query = plan.query
        return then == (
            query.source,
            query.where,
            query.groups,
            plan.measures[at],
            plan.noise.power,
        )

    def resembles(self, plan: Plan, at: int) -> bool:
        """Whether it was chosen for other totals of the same rows, with people as large in them."""
        then, now = self.query, plan.query
        return (
            (then.source, then.where, self.power) == (now.source, now.where, plan.noise.power)
            and set(then.groups) == set(now.groups)
            and size_of(then, self.measure, 1) == size_of(now, plan.measures[at], 1)
        )

    def covers(self, plan: Plan) -> bool:
        """Whether it limited a person's number of rows, of which the plan's are some."""
        totals = self.measure.totals
        every_row = "missing" in totals or (self.measure.expr, totals) == (TRUE, ("present",))
        in_rows = self.power == 1 or (not self.query.groups and len(totals) == 1)
        same_rows = self.query.source == plan.query.source
        return every_row and in_rows and same_rows and self.query.where in (TRUE, plan.query.where)


def earlier_limits(
    ledger: Ledger, policy: Policy, published: Published, analyst: str | None = None
) -> list[EarlierLimit]:
    """Newest first. An analyst gets those that they paid for, and no others."""
    found: list[EarlierLimit] = []
    if analyst is None:
        ids = ledger.answered("query")
    else:
        ids = [entry.id for entry in ledger.asked_by(analyst) if entry.answered and entry.id][::-1]
    for id in ids[:_MOST_RELEASES]:
        receipt, entry = ledger.answer(id)[0], ledger.entry(id)
        assert entry is not None
        asked = entry.request.get("queries", {None: entry.request})
        for name, own in receipt.get("parts", {None: receipt}).items():
            limits = own["limits"]
            # An L2 norm over finer groups says little of that over these.
            if limits.get("widening") and not (
                limits.get("finer_groups") and limits["norm"] == "L2"
            ):
                with suppress(QueryError):  # the policy has changed since
                    weighted = entry.request.get("weighted", True)
                    statement = parse(asked[name]["sql"], policy, published, weighted=weighted)
                    found += _chosen(id, with_same_names(statement).measurements[0], limits)
    return found


def _chosen(id: str, query: Query, limits: Mapping[str, Any]) -> Iterator[EarlierLimit]:
    measures, answered_by = share_totals(query.aggregates)
    for label, at in zip(query.labels, answered_by, strict=True):
        if widening := limits["widening"].get(label):
            power = {"L1": 1, "L2": 2}[limits["norm"]]
            units = limits["chosen"][label] / measures[at].unit_weight
            yield EarlierLimit(id, query, measures[at], power, units * widening)


def with_earlier_limits(plan: Plan, earlier: Callable[[], list[EarlierLimit]]) -> Plan:
    """A plan to forecast errors by, and not to run. A limit that is unknown is 1 row in it."""
    if plan.limits:
        return plan
    bounds, sources, power = [], [], plan.noise.power
    for at, measure in enumerate(plan.measures):
        usable = [each for each in earlier() if each.fits(plan, at)]
        usable += [each for each in earlier() if each.resembles(plan, at)]
        usable += [
            each
            for each in earlier()
            if each.covers(plan) and each.measure.weight == measure.weight and measure.stretch == 1
        ]
        norm = (
            min(usable[0].rows ** power, plan.most_norm(at)) if usable else plan.sure_norm(at) or 1
        )
        bounds.append(math.ceil(norm * measure.unit**power))
        sources.append(usable[0].release if usable else None)
    return replace(plan, bounds=tuple(bounds), limits_from=tuple(sources))
