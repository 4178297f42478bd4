"""The answers that need each person's rows together, and SQL that gives them on any engine."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from reticent._noise import Integers, widen
from reticent._sources.primitives import bisection
from reticent._tables.engines import bounding, keys
from reticent._tables.engines.bounding import GROUP_ID, PERSON, TIER, WEIGHT
from reticent._tables.engines.distinct import held_values
from reticent._tables.engines.histogram import Histogram, row_mass
from reticent._tables.engines.joint import JointHistogram, code_columns
from reticent._tables.engines.sql_tree import (
    ALL,
    TRUE,
    Join,
    Query,
    Rows,
    Select,
    Term,
    UnionAll,
    all_but,
    all_of,
    call,
    column,
    element,
    raw,
    source_text,
    wide_sum,
)
from reticent._tables.engines.workspace import Workspace, fetched, integers, staged
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.measures import Total

Totals = list[dict[Total, Integers]]
"""For each measure and each of its totals, one integer for each layer and group."""


class People(Protocol):
    """A back end of a `Run`, which says what each answer means. All give the same integers."""

    def members(self) -> Rows:
        """As `bounding.members` gives them, though those who entered no group may be missing."""

    def admit(self, test: Term) -> None:
        """From now on, only the people count whose `person` passes."""

    def key_totals(self, cap: int) -> tuple[pa.Table, Integers]: ...

    def use_keys(self, plan: Plan) -> None: ...

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers: ...

    def totals(self, plan: Plan) -> Totals: ...

    def histogram(self, at: int) -> Histogram: ...

    def clipping_loss(self, at: int, cause: str, most: int) -> int: ...


class SqlPeople:
    def __init__(self, space: Workspace, plan: Plan, rows: Query, tag: str, debited: bool) -> None:
        self._space, self._plan, self._tag, self._admitted = space, plan, tag, TRUE
        reread = plan.has_picks or plan.has_distinct
        reread |= bool(plan.query.private_groups or plan.attributes)
        # Stages that several statements use are tables. One statement alone is quicker without.
        self._stored = bool(reread or debited or plan.shares.limits or plan.shares.check)
        self._rows: Rows = self._stage("rows", rows) if reread else rows

    def members(self) -> Rows:
        return self._key_holders if self._plan.query.private_groups else self._people

    def admit(self, test: Term) -> None:
        self._admitted = test

    def key_totals(self, cap: int) -> tuple[pa.Table, Integers]:
        plan, members = self._plan, self._among_admitted(self._key_holders)
        columns, held = keys.key_columns(plan), column("held")
        pairs = keys.held_keys(plan, self._rows)
        holders = staged(self._space, f"run{self._tag}_holders", pairs, stored=False)
        kept = [PERSON, held, *columns]
        few = Select(kept, holders, where=held <= cap)  # who need no hash
        many = keys.capped(plan, cap, Select(kept, holders, where=held > cap), kept)
        share = element(keys.key_shares(cap), "BIGINT", call("least", held, cap))
        total = wide_sum(keys.given(share, WEIGHT)).named("total")
        weighed = Join(UnionAll([few, many]), members, "person")
        return keys.in_order(
            self._space, plan, Select([*columns, total], weighed, group_by=columns)
        )

    def use_keys(self, plan: Plan) -> None:
        joined, chosen = keys.with_chosen(self._space, plan, self._rows, f"chosen{self._tag}")
        group_id = (chosen * plan.query.public_count + GROUP_ID).named("group_id")
        self._plan, self._rows = plan, Select([all_but("group_id"), group_id], joined)

    def people_above(self, at: int, bounds: Sequence[int]) -> Integers:
        rung = bisection(
            f"norm{at}", [str(bound + 1) for bound in bounds], [*map(str, range(len(bounds) + 1))]
        )
        columns = [raw(rung).named("rung"), wide_sum(WEIGHT).named("total")]
        people = self._among_admitted(self._people)
        found = fetched(self._space, Select(columns, people, group_by=[raw("1")]))
        passed = by_group(found["total"], found["rung"].to_numpy(), len(bounds) + 1)
        return np.cumsum(passed[::-1].astype(object))[::-1][1:]

    def totals(self, plan: Plan) -> Totals:
        factors = bounding.factors(plan, self._among_admitted(self._people))
        self._plan, self._factors = plan, self._stage("factors", factors)
        shared = [at for at, measure in enumerate(plan.measures) if measure.distinct]
        own = [at for at in range(len(plan.measures)) if at not in shared]
        found = summed(self._space, plan, self._with_factors(self._amounts), own) if own else {}
        for at in shared:
            values = held_values(plan, at, self._with_factors(self._rows))
            found |= summed(self._space, plan, values, [at])
        return [found[at] for at in range(len(plan.measures))]

    def histogram(self, at: int) -> Histogram:
        value, mass = column(f"v{at}"), self._row_mass(at)
        masses = Select(
            [GROUP_ID, value, call("sum", mass).named("mass")],
            self._with_factors(self._rows),
            where=all_of(GROUP_ID.not_null(), value.not_null(), mass > 0),
            group_by=[GROUP_ID, value],
            order_by=[GROUP_ID, value],
        )
        return Histogram(*map(integers, fetched(self._space, masses).columns))

    def joint_histogram(self) -> JointHistogram:
        codes, mass = code_columns(self._plan), self._row_mass(0)
        masses = Select(
            [*codes, call("sum", mass).cast("BIGINT").named("mass")],
            self._with_factors(self._rows),
            where=all_of(GROUP_ID.not_null(), mass > 0),
            group_by=codes,
        )
        return JointHistogram(self._space, self._plan, self._stage("joint", masses))

    def _row_mass(self, at: int) -> Term:
        weighted = column(f"m{at}") if self._plan.measures[at].weight else None
        return row_mass(column(f"factor{at}"), weighted)

    def clipping_loss(self, at: int, cause: str, most: int) -> int:
        if cause == "scaling":
            scaled_off = column(f"size{at}").widened() * (WEIGHT - column(f"factor{at}"))
            lost = call("least", scaled_off, WEIGHT.widened() * most)
        else:
            over = column(f"over{at}").or_else(0)
            lost = call("least", call("greatest", over, -most), most) * WEIGHT
        total = wide_sum(lost // FULL_WEIGHT).or_else(0)
        return int(fetched(self._space, Select([total], self._factors))[0][0].as_py())

    @cached_property
    def _key_holders(self) -> str:
        """The members, before there are groups to take their norms over."""
        return self._stage("members", bounding.members(self._plan, self._rows))

    @cached_property
    def _amounts(self) -> Select:
        rows = self._space.sql.by_person(source_text(self._rows, self._space.sql))
        person_groups = self._stage("person_groups", bounding.person_groups(self._plan, rows))
        return bounding.with_amounts(self._plan, person_groups)

    @cached_property
    def _people(self) -> Rows:
        people = bounding.people(self._plan, self._amounts)
        return self._stage("people", people) if self._stored else people

    def _among_admitted(self, people: Rows) -> Select:
        return Select([ALL], people, where=self._admitted)

    def _with_factors(self, rows: Rows) -> Join:
        names = [f"factor{at}" for at in range(len(self._plan.measures))]
        names += [
            f"{name}{at}" for at in bounding.layered(self._plan) for name in ("layer", "upper")
        ]
        hinted = raw(f"{self._space.sql.hashed(self._factors)} person")
        return Join(rows, Select([hinted, TIER, *map(column, names)], self._factors), "person")

    def _stage(self, name: str, query: Query) -> str:
        # A source has tables of its own, so the name says whose this is.
        return staged(self._space, f"run{self._tag}_{name}", query, stored=self._stored)


def summed(
    space: Workspace, plan: Plan, scalable: Rows, measures: Sequence[int]
) -> dict[int, dict[Total, Integers]]:
    """These measures' totals, from person-groups that have their amounts and factors."""
    found = fetched(space, bounding.sums(plan, scalable, measures))
    groups = found["group_id"].to_numpy()

    def by_layer(at: int, total: Total) -> Integers:
        whole = integers(found[f"factor_{total}{at}"])
        lower, upper, layers = np.zeros_like(groups), np.zeros_like(whole), len(plan.multiples(at))
        if layers > 1:
            lower, upper = found[f"layer{at}"].to_numpy(), integers(found[f"upper_{total}{at}"])
        most = 4 * int(sum(np.abs(each).sum(dtype=np.float64) for each in (whole, upper)))
        whole, upper = widen(whole, most), widen(upper, most)
        totals = np.zeros((layers, plan.group_count), whole.dtype)
        np.add.at(totals, (lower, groups), whole - upper)
        np.add.at(totals, (np.minimum(lower + 1, layers - 1), groups), upper)
        return totals

    return {at: {t: by_layer(at, t) for t in plan.measures[at].totals} for at in measures}


def by_group(sums: pa.ChunkedArray, group_ids: Integers, count: int) -> Integers:
    values = integers(sums)
    totals = np.zeros(count, dtype=values.dtype)
    totals[group_ids] = values
    return totals
