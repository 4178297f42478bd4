"""Which measurements of a release become one, with their shares added. All is public.

A host is a measurement that keeps its groups. Its guests read the same rows by the same groups, or
by some of them. They are merged only if no aggregate's predicted margin grows, and nobody is scaled
down who would not have been.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

from reticent._tables.estimate.draws import MOST_ROWS
from reticent._tables.estimate.estimates import margin
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.limit_pools import MOST_APART, total_noise
from reticent._tables.plan.measures import share_totals
from reticent._tables.plan.planning import combined
from reticent._tables.plan.request import Request
from reticent._tables.plan.sizes import Item, alike, same_people, size_of
from reticent._tables.relation.expressions import TRUE
from reticent._tables.release.parts import part_of

_ADDING_UP = {"count", "sum", "avg", "variance", "stddev"}
_EQUAL = 1 + 1e-9  # scales are rounded up
_MANY_ROWS = 1e100  # so that no margin reaches a bound


class Sharing:
    """`apart` has a plan for each measurement, and `statements` the one that asks for each."""

    def __init__(self, apart: Sequence[Plan], statements: Sequence[int], request: Request) -> None:
        self.apart, self._statements, self._request = apart, statements, request
        self._totals = cache(lambda at: _totals(apart[at]))
        merged: dict[int, tuple[int, ...]] = {}
        for family in _families(apart):
            family.sort(key=lambda at: (-apart[at].group_count, -len(apart[at].query.aggregates)))
            for host in family:
                others = [at for at in family if at != host and at not in merged]
                if host not in merged and (guests := self._guests(host, others)):
                    merged |= dict.fromkeys([host, *guests], (host, *guests))
        self.members = list(dict.fromkeys(merged.get(at, (at,)) for at in range(len(apart))))
        """For each plan that is run, the measurements that it serves, with the host first."""

    def plans(self) -> list[Plan]:
        return [self._combined(each) for each in self.members]

    def parts(self, wholes: Sequence[Item], part: Callable[[Item, Plan], Item]) -> list[list[Item]]:
        """From something for each plan that is run, to that for each statement's measurements.

        Those of one statement that were merged get the same object, as they have the same noise.
        """
        found: dict[int, Item] = {}
        for members, whole in zip(self.members, wholes, strict=True):
            for own in alike(members, self._statements.__getitem__):
                its = part(whole, self._combined(own)) if len(own) < len(members) else whole
                found |= dict.fromkeys(own, its)
        by_statement = groupby(range(len(self.apart)), self._statements.__getitem__)
        return [[found[at] for at in own] for _, own in by_statement]

    def companions(self) -> list[list[int]]:
        """For each statement, the others that it shares a measurement with."""
        found = [set[int]() for _ in range(max(self._statements) + 1)]
        for members in self.members:
            for statement in (together := {self._statements[at] for at in members}):
                found[statement] |= together - {statement}
        return list(map(sorted, found))

    def _combined(self, members: Sequence[int]) -> Plan:
        plans = [self.apart[at] for at in members]
        if len(plans) == 1:
            return plans[0]
        whole = combined(plans, self._request)
        if whole.limits:
            return whole
        # More groups call for a lower limit, which would take more off a coarser guest.
        least = min(map(total_noise, [whole, *plans]))
        return replace(whole, noise_to_balance=least / total_noise(whole))

    def _guests(self, host: int, others: Sequence[int]) -> list[int]:
        guests, own = [], self.apart[host]
        # A statement's intervals allow for shared noise only among totals by the same groups.
        groups = {self._statements[host]: set(own.query.groups)}
        for at in others:
            if self._totals(at) <= self._totals(host) and _can_serve(own, guest := self.apart[at]):
                wanted = set(guest.query.groups)
                if groups.setdefault(self._statements[at], wanted) == wanted:
                    guests.append(at)
        while guests:
            whole = self._combined([host, *guests])
            changes = {at: _change(self.apart[at], whole) for at in (host, *guests)}
            if (worst := max(changes.values())) <= _EQUAL:
                break
            kept = [at for at in guests if changes[at] * _EQUAL < worst]
            if kept == guests:  # it is the host that loses, to the totals that guests add
                asked = set(own.query.aggregates)
                kept = [at for at in guests if asked.issuperset(self.apart[at].query.aggregates)]
            guests = kept if kept != guests else []
        return guests


def _families(plans: Sequence[Plan]) -> list[list[int]]:
    """Within one, a share costs each tier the same, and the same people enter every plan."""
    return alike(range(len(plans)), lambda at: (same_people(plans[at]), plans[at].limits))


def _never_scaled(plan: Plan) -> bool:
    overshoots = map(plan.overshoot, range(len(plan.measures)))
    return plan.limits is not None and max(overshoots) <= 1


def _size(plan: Plan, at: int) -> Hashable:
    """In L1. Splitting a person's amounts further never raises their L2 norm."""
    return size_of(plan.query, plan.measures[at], 1)


def _totals(plan: Plan) -> set[Hashable]:
    """What a host must have too, for there to be anything to share."""
    if _never_scaled(plan):
        return {measure.expr for measure in plan.measures if measure.expr != TRUE}
    return {_size(plan, at) for at in range(len(plan.measures))}


def _can_serve(host: Plan, guest: Plan) -> bool:
    fine, coarse = set(host.query.groups), set(guest.query.groups)
    if fine != coarse and not (
        coarse < fine
        and all(group.has_null for group in fine - coarse)
        and not host.query.private_groups
        and host.group_count <= MOST_ROWS
        and all(each.kind in _ADDING_UP for each in guest.query.aggregates)
    ):
        return False
    aggregates = dict.fromkeys([*host.query.aggregates, *guest.query.aggregates])
    return len(share_totals(list(aggregates))[0]) == len(host.measures)


def _change(own: Plan, whole: Plan) -> float:
    """The most that any of its predicted errors is multiplied by, if `whole` serves it."""
    if whole.limits != own.limits:
        return math.inf
    change = max(_changes(_for_one_row(own), part_of(_for_one_row(whole), own)))
    if whole.limits:
        return change
    # A limit that suits this query must not be far too high for the host.
    higher = total_noise(replace(whole, noise_to_balance=1)) / total_noise(own)
    return max(change, higher / MOST_APART)


def _changes(own: Plan, part: Plan) -> Iterator[float]:
    scaled = not (_never_scaled(own) and _never_scaled(part))
    for aggregate, was, now in zip(
        own.query.aggregates, own.answered_by, part.answered_by, strict=True
    ):
        if scaled and _size(own, was) != _size(part, now):
            yield math.inf
        if own.measures[was].candidates:
            yield float(own.pick_share(was) / part.pick_share(now))
            continue
        before, after = own.error_model(was), part.error_model(now)
        if after.chance > before.chance * _EQUAL + 1e-12:
            yield after.chance / before.chance
        old, new = (
            margin(aggregate, measure, replace(model, weighting=0, rate=1), _MANY_ROWS)
            for measure, model in ((own.measures[was], before), (part.measures[now], after))
        )
        yield new / old if old else 1


def _for_one_row(plan: Plan) -> Plan:
    """A limit that is yet to be chosen is taken to be the same, merged or apart."""
    if plan.limits:
        return plan
    return replace(plan, bounds=tuple(each.unit**plan.noise.power for each in plan.measures))
