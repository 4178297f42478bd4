"""A network file's problem: its method, and the way from a site's rows to that method."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from reticent._errors import QueryError
from reticent.peers._accounts import COST_FUNCTION
from reticent.peers._arguments import positive
from reticent.peers._calibration import parse_sites
from reticent.peers._columns import Column, Number
from reticent.peers._costs import meeting_point
from reticent.peers._descent import Descent
from reticent.peers._domains import Ball, parse_domain
from reticent.peers._exact import best_in_domain, maximum_likelihood
from reticent.peers._gossip import CLIP_UNITS, Gossip
from reticent.peers._losses import parse_loss
from reticent.peers._method import Method, Oracle
from reticent.peers._outcome import Outcome
from reticent.peers._records import Records
from reticent.peers._regression import NamedRegression, levels_of
from reticent.peers._results import Trace
from reticent.peers._rows import Rows
from reticent.peers._simulator import pool, simulate
from reticent.peers._sums import SumMethod
from reticent.peers._tabulation import Tabulation
from reticent.peers._vectors import Floats

_RADIUS = 3.0
_Name = Annotated[str, Meta(min_length=1)]


class ProblemSection(Struct):
    loss: Literal["linear", "logistic", "poisson", "meeting-point"] | None = None
    method: Literal["fit", "describe", "minimize"] = "fit"
    person: _Name | None = None
    one_row_per_person: bool = False
    target: str | None = None
    target_bounds: tuple[float, float] | None = None
    above: float | None = None
    exposure: _Name | None = None
    by: str | None = None
    rounds: int | None = None
    step: float | None = None
    clip: float | None = None
    step_decay: float | None = None
    noise_decay: float | None = None
    curvature: float | None = None
    radius: float | None = None


class Problem:
    def __init__(self, given: ProblemSection, features: Mapping[str, Column]) -> None:
        _check_keys(given)
        if not features:
            raise QueryError("[features] must give bounds or levels for at least one column.")
        self.given, self.features, self.columns = given, dict(features), levels_of(features)
        self.unit = (
            COST_FUNCTION if given.method == "minimize" else "person" if given.person else "row"
        )
        self.regression: NamedRegression | None = None
        if given.loss == "meeting-point":
            numbers = [each for each in features.values() if isinstance(each, Number)]
            if len(numbers) < len(features) or any(each.per != 1 for each in numbers):
                raise QueryError("A meeting point's features take bounds alone.")
            self._bounds = [(each.low, each.high) for each in numbers]
            self._box = parse_domain(self._bounds)
        elif given.loss:
            loss, target = parse_loss(given.loss), given.target
            self.regression = NamedRegression(
                loss, features, target, given.target_bounds, given.above, given.exposure
            )
            self.columns = self.regression.columns

    def plan(
        self, graph: Any, budgets: Mapping[str, Any], colluding: int | None, gossip: bool
    ) -> Method | SumMethod:
        """`budgets` has each site's epsilon, delta and size."""
        given, agents = self.given, len(budgets["epsilon"])
        if given.method == "minimize":
            return self._descent(graph, budgets["epsilon"])
        sizes = 1 if given.method == "describe" else budgets["size"]
        sites = parse_sites(agents, budgets["epsilon"], budgets["delta"], sizes, colluding)
        if self.regression is None:
            return Tabulation(sites, self.features, given.by)
        clip = 1 if given.clip is None else given.clip
        if gossip:
            terms, loss = len(self.regression.terms), self.regression.loss.name
            schedule: dict[str, Any] = {"step": given.step, "rounds": given.rounds}
            return Gossip(agents, terms, loss=loss, graph=graph, clip=clip, **schedule, **budgets)
        return self.regression.method(sites, given.rounds, clip, given.step)

    def _descent(self, graph: Any, epsilons: Sequence[object]) -> Descent:
        given = self.given
        bounds: object
        if self.regression is None:
            bounds, longest = self._bounds, 2 * self._box.diameter
        else:
            radius = positive(_RADIUS if given.radius is None else given.radius, "radius")
            bounds = Ball(np.zeros(len(self.regression.terms)), radius)
            longest = radius + 1 if given.loss == "linear" else 1
        return Descent(
            len(epsilons),
            graph=graph,
            bounds=bounds,
            gradient_bound=longest,
            epsilon=epsilons,
            step=given.step,
            step_decay=given.step_decay,
            noise_decay=given.noise_decay,
            rounds=given.rounds,
            curvature=given.curvature,
        )

    def records(self, method: Method | SumMethod, sites: Sequence[Rows]) -> Records:
        maker = method if isinstance(method, Tabulation) else self.regression
        assert maker is not None
        return maker.records(sites, self.given.person is not None)

    def oracle(self, method: Method, sites: Sequence[Rows]) -> Oracle:
        if self.regression is None:
            return meeting_point(self._addresses(sites)).gradients
        records = self.records(method, sites)
        if isinstance(method, Gossip):
            units = np.full(len(sites), CLIP_UNITS)
            return partial(records.clipped_totals, clip=method.clip, units=units)
        return records.mean_gradients

    def simulate(
        self, method: Method | SumMethod, sites: Sequence[Rows], progress: Callable[[int], None]
    ) -> tuple[Outcome, Trace]:
        if isinstance(method, Method):
            estimates, trace = simulate(method, self.oracle(method, sites), progress)
            return Outcome(pool(estimates)), trace
        outcome = method.simulate(self.records(method, sites), progress)
        path = outcome.estimate[:1] if outcome.path is None else outcome.path
        return outcome, Trace(np.zeros(len(path)), path)

    def _addresses(self, sites: Sequence[Rows]) -> Floats:
        """The mean of each site's rows. A site with none counts as the midpoint."""
        with np.errstate(over="ignore"):
            offsets = [self._box.project(rows.values - self._box.center) for rows in sites]
        means = [each.sum(axis=0) / max(len(each), 1) for each in offsets]
        return np.asarray(self._box.center + np.array(means))

    def named(self, estimate: Floats) -> dict[str, float]:
        """The meeting point, or the coefficients, in the columns' own units."""
        if self.regression is None:
            return dict(zip(self.features, estimate.tolist(), strict=True))
        names = (term.name for term in self.regression.terms)
        return dict(zip(names, self.regression.coefficients(estimate).tolist(), strict=True))

    def optimum(self, method: Method | SumMethod, sites: Sequence[Rows]) -> Floats:
        """The answer with no privacy at all."""
        if self.regression is None:
            return np.asarray(self._addresses(sites).mean(axis=0))
        records = self.records(method, sites)
        if isinstance(method, Descent):
            return best_in_domain(records, method.domain)
        return maximum_likelihood(records)


def _check_keys(given: ProblemSection) -> None:
    """Refuse a key that would be ignored: its writer believes something false."""
    fitting, minimizing = given.method == "fit", given.method == "minimize"
    meeting, describing = given.loss == "meeting-point", given.method == "describe"
    if given.loss is None and not describing:
        raise QueryError(f"The method {given.method!r} needs a loss. Declare it.")
    if fitting and meeting:
        raise QueryError('A meeting point has no rows to fit. Set method = "minimize".')
    if minimizing and given.loss == "poisson":
        raise QueryError('A Poisson model needs method = "fit".')
    applies = {
        **dict.fromkeys(("loss", "rounds", "step"), not describing),
        **dict.fromkeys(("person", "one_row_per_person"), not minimizing),
        **dict.fromkeys(("step_decay", "noise_decay", "curvature"), minimizing),
        **dict.fromkeys(("target", "target_bounds", "above"), not meeting and not describing),
        **dict.fromkeys(("clip", "exposure"), fitting),
        "radius": minimizing and not meeting,
        "by": describing,
    }
    for key, used in applies.items():
        value = getattr(given, key)
        if not used and value is not None and value is not False:
            loss = "" if describing else f" with loss {given.loss!r}"
            raise QueryError(f"{key} has no meaning for method {given.method!r}{loss}. Remove it.")
    if not minimizing and bool(given.person) == given.one_row_per_person:
        raise QueryError(
            "The problem must say who is protected, in exactly one way: person, naming a column, "
            "or one_row_per_person."
        )
