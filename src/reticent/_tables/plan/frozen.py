"""The frozen plan. The engine's bounds, the noise and the charge all come from this one object."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import pyarrow as pa

from reticent._accounting import Cost
from reticent._policy import Policy
from reticent._tables.plan import layers
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.measures import Measure, RowLimits
from reticent._tables.plan.noises import Noise
from reticent._tables.plan.steps import share_of_steps
from reticent._tables.relation.query import Query
from reticent.personal._planner import weighting_variance

WEIGHT_BITS = 30
FULL_WEIGHT = 2**WEIGHT_BITS

# Of a ballot's budget. The first adds 4% to its error at most. A chosen limit may have people far
# above it, whom only the second would show.
_COUNTING, _COUNTING_IF_CHOSEN = Fraction(1, 25), Fraction(1, 5)


@dataclass(frozen=True)
class BudgetSplit:
    """How a query's steps divide the release's budget. They are fixed before any row is read."""

    part: Fraction
    """For each part of each measure."""
    keys: Fraction = Fraction(0)
    limits: Fraction = Fraction(0)
    check: Fraction = Fraction(0)


@dataclass(frozen=True)
class Plan:
    """Paid steps fill in `keys` and, without `limits`, `bounds` and `shares`. The charge stays."""

    policy: Policy
    query: Query
    limits: RowLimits | None
    """None if the release is to choose them."""
    measures: tuple[Measure, ...]
    answered_by: tuple[int, ...]
    """For each aggregate, the position of its measure."""
    method: str
    noise: Noise
    level: Fraction
    """Of the whole release, for a person of full weight."""
    shares: BudgetSplit
    bounds: tuple[int, ...]
    """For each measure, the most that a person of full weight adds: see `noises`."""
    weights: Mapping[str, int]
    """For every tier, from the strictest up, a weight from 0 to FULL_WEIGHT."""
    paid: Mapping[str, Cost]
    """For the whole release."""
    sample: Fraction | None = None
    key_delta: Fraction = Fraction(0)
    """The most chance there may be of releasing a key that one person alone holds."""
    keys: pa.Table | None = None
    """The private keys that were chosen: one column for each group without public ones."""
    gain_without_totals: float = 1.0
    """How many times smaller the averages' error would be, if they were asked for alone."""
    bands: tuple[tuple[str, ...], ...] = ()
    """If set, the groups are these sets of tiers, and the query has no GROUP BY."""
    layered: bool = True
    """Whether the answer is about all the rows. If not, it is about people held to the limits."""
    noise_to_balance: float = 1.0
    """The part of its noise that limits are chosen against: less, if it serves coarser queries."""
    too_few: bool = False
    """Whether the people turned out to be too few to learn a limit from."""
    limits_from: tuple[str | None, ...] = ()
    """In a forecast, for each measure, the release whose limit stands in for the one to come."""

    @property
    def tiered(self) -> bool:
        return self.policy.budget.column is not None

    @property
    def single_rows(self) -> bool:
        """Whether nobody can have more than one row."""
        return self.policy.person is None and not self.query.joined

    @property
    def has_picks(self) -> bool:
        return any(measure.candidates for measure in self.measures)

    @property
    def group_count(self) -> int:
        return len(self.bands) or self.query.public_count * (
            1 if self.keys is None else self.keys.num_rows + 1  # the last is NULL
        )

    @property
    def listed_count(self) -> int:
        """How many groups there are without those of NULL, and at least 1."""
        chosen = 1 if self.keys is None else max(self.keys.num_rows, 1)
        return self.query.listed_count * chosen

    def most_norm(self, at: int) -> float:
        """The largest L1 norm, or squared L2 norm, that anyone could have, in rows."""
        rows = self.query.most_rows
        if self.measures[at].totals == ("people",):
            return min(rows, 1 if self.bands else self.group_count)
        return rows**self.noise.power

    def overshoot(self, at: int) -> float:
        """How many times its bound anyone could have."""
        power = self.noise.power
        norm = self.bounds[at] // self.measures[at].unit ** power
        return float((self.most_norm(at) / norm) ** (1 / power))

    def multiples(self, at: int) -> tuple[int, ...]:
        """Of the bound, for each of a measure's layers. A bound that cannot bind needs but one."""
        ballot = self.measures[at].candidates
        if not self.layered or (ballot and ballot.keys):  # a mode has no interval to widen
            return (1,)
        return layers.multiples(self.group_count, self.overshoot(at))

    @cached_property
    def scales(self) -> tuple[Fraction, ...]:
        """For each measure, that of the noise on its totals. 0 if they are not released."""
        return tuple(
            self.noise.scale(bound, self.level, share) if (share := self.total_share(at)) else share
            for at, bound in enumerate(self.bounds)
        )

    def total_share(self, at: int) -> Fraction:
        """A ballot's rows are counted roughly, if there may be rows under NULL or cut off."""
        measure = self.measures[at]
        if not measure.candidates:
            return self.shares.part
        layered = len(self.multiples(at)) > 1
        share = _COUNTING_IF_CHOSEN if layered and self.limits is None else _COUNTING
        return self.shares.part * measure.parts * share * (layered or bool(self.query.groups))

    def pick_share(self, at: int) -> Fraction:
        """For each pick from a ballot: what counting its rows leaves of its part."""
        return self.shares.part - self.total_share(at) / self.measures[at].parts

    def taken(self) -> Fraction:
        """The share of the release's budget that all of this query's steps take."""
        return share_of_steps(self)

    def shares_with_limits(self, limits: Fraction) -> BudgetSplit:
        """The same share in all, with this much for the limits and the rest for the aggregates."""
        gained = (self.shares.limits - limits) / sum(measure.parts for measure in self.measures)
        if self.shares.part + gained <= 0:
            raise AssertionError("choosing limits would take more than the aggregates have")
        return replace(self.shares, limits=limits, part=self.shares.part + gained)

    def rows_each(self, at: int) -> float:
        """A measure's bound, in rows."""
        return float(self.bounds[at] ** (1 / self.noise.power) / self.measures[at].unit)

    def error_model(self, at: int) -> ErrorModel:
        measure, weighting = self.measures[at], 0.0
        if self.policy.budget.people and (counted := self.weighted_people()):
            people = np.array([self.policy.budget.people.get(name, 0) for name in self.weights])
            weights = np.array(list(self.weights.values())) / FULL_WEIGHT
            # A group has the table's mix of tiers, and at worst each person fills the bound.
            weighting = weighting_variance(weights, people) * counted * self.rows_each(at)
        # An L2 bound lets more rows through when they are split over several totals.
        split = 1 if self.single_rows else len(measure.totals) ** (1 - 1 / self.noise.power)
        return ErrorModel(
            self.noise.deviation(self.scales[at]) / measure.unit,
            self.noise.critical_value,
            weighting,
            float(self.sample or 1),
            1 if measure.totals == ("people",) else self.rows_each(at) * split,
        )

    def weighted_people(self) -> float:
        """From the public sizes; 0 if there are none."""
        people = self.policy.budget.people or {}
        return math.fsum(size * self.weights[name] / FULL_WEIGHT for name, size in people.items())
