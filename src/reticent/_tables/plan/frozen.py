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
from reticent._tables.plan.attributes import Attribute
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.measures import Measure, RowLimits
from reticent._tables.plan.noises import Noise
from reticent._tables.plan.steps import share_of_steps
from reticent._tables.relation.nodes import Scan
from reticent._tables.relation.query import Query, scans
from reticent.personal._planner import weighting_variance

WEIGHT_BITS = 30
FULL_WEIGHT = 2**WEIGHT_BITS

# Of a pick's budget. The first adds 4% to its error at most. A chosen limit may have people far
# above it, whom only the second would show.
_COUNTING, _COUNTING_IF_CHOSEN = Fraction(1, 25), Fraction(1, 5)

# Of the budget for marginals. The count only sizes them, and shows what a limit took off.
_COUNTING_FOR_MARGINALS = {1: Fraction(1, 40), 2: Fraction(1, 200)}

FEW_ROWS = 4
"""If nobody can have more, choosing a limit would not repay its cost."""

# Within this factor of the largest weight, putting back what a limit took off costs more than the
# limit saves. A count of few groups gains least. Tuned on the weights of the ACS.
_NEAR, _NEAR_FOR_COUNTS, _FEW_GROUPS = 2, 3, 4

_USUAL_WEIGHT = 0.2  # of a row's limit: what a forecast assumes, as only the rows could say


@dataclass(frozen=True)
class BudgetSplit:
    """How a query's steps divide the release's budget. Their sum is fixed with the charge."""

    part: Fraction
    """For each part of each measure."""
    keys: Fraction = Fraction(0)
    limits: Fraction = Fraction(0)
    check: Fraction = Fraction(0)


@dataclass(frozen=True)
class LimitChoice:
    """What choosing a measure's limit showed, which tells how much its layers may hide."""

    people: float
    """Their noisy count."""
    lowered: float = 1.0
    """The size that most people were found to be within, as a multiple of the limit."""
    caution: float = 1.0
    """A factor on what may be hidden."""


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
    choices: tuple[LimitChoice, ...] = ()
    """For each measure, if its limit was chosen."""
    limits_from: tuple[str | None, ...] = ()
    """In a forecast, for each measure, the release whose limit stands in for the one to come."""
    attributes: tuple[Attribute, ...] = ()
    """If set, most of the budget is for marginals of these, in the masses of the first measure."""

    def __post_init__(self) -> None:
        if self.attributes and (self.query.groups or self.bands or self.has_picks):
            raise AssertionError("marginals need each person bounded over all their rows at once")

    @cached_property
    def wanted(self) -> set[str]:
        """The source's columns that are used."""
        return self.query.wanted.union(*(each.expr.columns() for each in self.attributes))

    def scans(self) -> list[tuple[Scan, list[str]]]:
        return scans(self.query.source, self.wanted)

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
    def has_distinct(self) -> bool:
        return any(measure.distinct for measure in self.measures)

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

    @property
    def scales_people(self) -> bool:
        """Whether anyone could be scaled down. A lone row is, only by a limit on its weight."""
        return not self.single_rows or self.limits is None

    def most_norm(self, at: int) -> float:
        """The largest L1 norm, or squared L2 norm, that anyone could have, in units."""
        groups = 1 if self.bands else self.group_count
        return self.measures[at].most_norm(self.query.most_rows, groups, self.noise.power)

    def sure_norm(self, at: int) -> int | None:
        """That norm, if it is of so few rows that it will do where no better limit is known."""
        measure, rows = self.measures[at], self.query.most_rows
        few = measure.most_norm(rows, self.query.most_groups, 1) <= FEW_ROWS * measure.row_units
        return int(self.most_norm(at)) if few else None

    def with_sure_bounds(self) -> "Plan":
        """In place of chosen ones, where they serve better. It looks only at what was chosen."""
        bounds = list(self.bounds)
        for at, measure in enumerate(self.measures):
            counts = not (measure.grid or measure.candidates) and self.listed_count <= _FEW_GROUPS
            near = measure.weight and self.overshoot(at) <= (_NEAR_FOR_COUNTS if counts else _NEAR)
            if (self.too_few or near) and (norm := self.sure_norm(at)):
                bounds[at] = norm * measure.unit**self.noise.power
        return replace(self, bounds=tuple(bounds))

    def overshoot(self, at: int) -> float:
        """How many times its bound anyone could have."""
        power = self.noise.power
        norm = self.bounds[at] // self.measures[at].unit ** power
        return float((self.most_norm(at) / norm) ** (1 / power))

    def multiples(self, at: int) -> tuple[int, ...]:
        """Of the bound, for each of a measure's layers. A bound that cannot bind needs but one."""
        picked = self.measures[at].candidates
        if not self.layered or (picked and picked.keys):  # a mode has no interval to widen
            return (1,)
        return layers.multiples(self.group_count, self.overshoot(at))

    @cached_property
    def scales(self) -> tuple[Fraction, ...]:
        """For each measure, that of the noise on its totals. 0 if they are not released."""
        return tuple(
            self.noise.scale(self.sensitivity(at), self.level, share) if share else share
            for at, share in enumerate(map(self.total_share, range(len(self.bounds))))
        )

    def sensitivity(self, at: int) -> int:
        """How far a person of full weight can move a measure's totals, in the norm of its bound.

        Someone who shares a value can also move it between layers: see `engines.distinct`.
        """
        shared = self.measures[at].distinct and len(self.multiples(at)) > 1
        return 2 * self.bounds[at] if shared else self.bounds[at]

    def total_share(self, at: int) -> Fraction:
        """A pick's rows are counted roughly, if there may be rows under NULL or cut off."""
        measure = self.measures[at]
        if self.attributes:
            return self.shares.part * _COUNTING_FOR_MARGINALS[self.noise.power]
        if not measure.candidates:
            return self.shares.part
        layered = len(self.multiples(at)) > 1
        share = _COUNTING_IF_CHOSEN if layered and self.limits is None else _COUNTING
        return self.shares.part * measure.parts * share * (layered or bool(self.query.groups))

    def pick_share(self, at: int) -> Fraction:
        """For each pick: what counting its rows leaves of its part."""
        return self.shares.part - self.total_share(at) / self.measures[at].parts

    def marginals_share(self) -> Fraction:
        """What the counts leave of the measures' parts."""
        return sum(map(self.pick_share, range(len(self.measures))), Fraction(0))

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
        """A measure's bound, in its units."""
        return float(self.bounds[at] ** (1 / self.noise.power) / self.measures[at].unit)

    def error_model(self, at: int) -> ErrorModel:
        measure, weighting = self.measures[at], 0.0
        if self.policy.budget.people and (counted := self.weighted_people()):
            people = np.array([self.policy.budget.people.get(name, 0) for name in self.weights])
            weights = np.array(list(self.weights.values())) / FULL_WEIGHT
            # A group has the table's mix of tiers, and at worst each person fills the bound.
            weighting = weighting_variance(weights, people) * counted * self.rows_each(at)
        # An L2 bound lets more rows through when they are split over several totals.
        split = len(measure.totals) ** (1 - 1 / self.noise.power)
        split = 1 if self.single_rows and measure.row_units == 1 else split
        return ErrorModel(
            self.noise.deviation(self.scales[at]) / measure.unit,
            self.noise.critical_value,
            weighting,
            float(self.sample or 1),
            min(self.rows_each(at) * split, measure.most_in_group),
        )

    def usual_row(self, at: int) -> float:
        """For a forecast, how many units a row is taken to add."""
        measure = self.measures[at]
        if measure.weight is None:
            return 1
        most = min(self.rows_each(at), measure.row_units)
        return max(_USUAL_WEIGHT * most, measure.weight.grid.low / measure.unit_weight)

    def weighted_people(self) -> float:
        """From the public sizes; 0 if there are none."""
        people = self.policy.budget.people or {}
        return math.fsum(size * self.weights[name] / FULL_WEIGHT for name, size in people.items())
