"""Spending a release's budget: each column alone, and then rounds that choose and measure.

It follows AIM (McKenna et al., 2022), but picks several marginals a round, so that the model is
fitted a few times and not a hundred. This module holds no exact value: it steers `NoisyMarginals`,
which refuses to overspend, by what that has already published.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from reticent._progress import report
from reticent._synth.amounts import Amount
from reticent._synth.binning import binned, rough_rows
from reticent._synth.candidates import Shape, Shapes, cells_of, shares_in
from reticent._synth.drawing import fitter_for
from reticent._synth.fitting import averaged, total_of
from reticent._synth.means import measure_sums
from reticent._synth.memory import MODEL_CELLS, SIMULATED_ROWS
from reticent._synth.model import Bins
from reticent._synth.pieces import LEVELS, Counter, has_digits
from reticent._synth.planning import Synthesis
from reticent._synth.stored import Column, Marginal
from reticent._synth.tree import Columns, Graph
from reticent._tables.measure.marginals import Candidate, NoisyMarginals
from reticent.personal._planner import Floats

# These were tuned on the ACS and the tuning tables of benchmarks/synth_tables.py.
_ALONE = 0.1  # of the budget, for columns by themselves, if they have about six keys each
_MOST_ALONE, _CHOOSING, _LEAST_FOCUS, _MOST_FOCUS = 0.3, 0.08, 0.25, 0.75
_PICKS, _MOST_PICKS = 0.65, 200  # the first is for each column and each e-fold of the signal
_ROUNDS, _STEPS = 10, 30
_SIZE_POWER = 0.4  # a marginal's share grows as this power of its cells
_PENALTY, _FLOOR = 0.45, 0.3
_CROWDING = 0.3  # of the rows: the L1 error that is worth all of the model's cells
_SPREAD = 0.3  # the variance of evenly drawn counts, over that of independent ones
_SIMULATED = 200  # rows to estimate the candidates by, for each deviation in the real rows
_RARELY = 1e-4  # the chance that noise alone is taken for something
_PARTS = 10**6


def divided(share: Fraction, weights: Sequence[float]) -> list[Fraction]:
    """In about these proportions. The parts are positive, and add up to `share` exactly."""
    parts = [math.ceil(_PARTS * weight / sum(weights)) for weight in weights]
    return [share * part / sum(parts) for part in parts]


def pick_count(columns: int, signal: float) -> int:
    """How many marginals to choose. `signal` is the rows, in deviations at the whole budget."""
    if columns == 1:
        return 0
    each = float(np.clip(_PICKS * math.log(max(signal / math.sqrt(columns) / 10, 1)), 0.6, 4))
    useful = 2 * (math.comb(columns, 2) + math.comb(columns, 3))
    return min(math.ceil(each * columns), useful, _MOST_PICKS)


def count_columns(
    synthesis: Synthesis, noisy: NoisyMarginals, total: float
) -> tuple[list[Column], list[Marginal], dict[int, Amount]]:
    """`total` is the noisy number of rows. The amounts are those columns that have a tail."""
    domains, clear = synthesis.domains, synthesis.plan.noise.tail(_RARELY)
    weights = [min(len(d.keys), 100) ** 0.5 if d.keys else 3 * LEVELS for d in domains]
    alone = min(_ALONE * sum(weights) / 2.5 / len(domains), _MOST_ALONE)
    alone += 0.4 / len(domains) ** 2  # few columns have few relationships to pay for
    whole, picks = noisy.left, pick_count(len(domains), total / noisy.deviation(noisy.left))
    shares = divided(whole, [*(alone * each / sum(weights) for each in weights), 1 - alone])
    shares = shares[:-1] if picks else [whole]
    deviation, found, amounts = noisy.deviation(whole / (picks + 1)), [], {}
    for at, (domain, share) in enumerate(zip(domains, shares, strict=True)):
        report(f"Measuring column {at + 1} of {len(domains)}")
        counter = Counter(noisy, at, domain, total, clear)
        if domain.keys:
            pieces = counter.keys(share)
        else:
            if has_digits(domain):
                domain, share = counter.digits(share / 8), share * 7 / 8
            pieces = counter.ranges(domain, synthesis.edges(domain), share)
        rows = rough_rows(pieces, total, clear)
        if domain.is_amount and (amount := Amount(pieces, rows, clear)).tails:
            amounts[at], rows = amount, amount.by_piece()
        edges, declared = synthesis.edges(domain), domain.name in synthesis.plan.policy.synth.bins
        found.append(
            binned(
                at, pieces, rows, edges, total, deviation, declared=declared, columns=len(domains)
            )
        )
    measure_sums(noisy, amounts, domains)
    return [column for column, _ in found], [marginal for _, marginal in found], amounts


class Rounds:
    def __init__(
        self,
        synthesis: Synthesis,
        noisy: NoisyMarginals,
        columns: Sequence[Column],
        marginals: Sequence[Marginal],
        generator: np.random.Generator,
    ) -> None:
        self._noisy, self._marginals, self._generator = noisy, list(marginals), generator
        self._together = [each for each in synthesis.focus if len(each) > 1]
        self._stressed = {each[0] for each in synthesis.focus if len(each) == 1}
        self._fitter, total = fitter_for(columns, synthesis.rules), self._total
        self._graph = Graph.of(self._fitter.sizes, self._fitter.sets(marginals))
        self._picks = pick_count(len(columns), total / noisy.deviation(noisy.left or Fraction(1)))
        typical = noisy.deviation(noisy.left / self._picks if self._picks else Fraction(1))
        self._shapes = Shapes(columns, synthesis.domains, total / typical)
        self._simulated = int(np.clip(_SIMULATED * total / typical, 2048, SIMULATED_ROWS))

    def __call__(self, going: Callable[[], bool]) -> Iterator[list[Marginal]]:
        """Each round's marginals. Once `going` is false, one more round spends all that is left."""
        if self._together:
            yield self._named(self._together)
        rounds, left = min(_ROUNDS, self._picks), self._picks
        for done in range(rounds):
            report(f"Choosing and measuring marginals: round {done + 1} of {rounds}")
            model = self._fitter.fit(self._marginals, _STEPS, going)
            count = left // (rounds - done) if going() else left
            drawn = model.draw(self._simulated, self._generator)
            yield self._round(drawn, count, self._noisy.left * count / left)
            if not (left := left - count):
                return

    @property
    def _total(self) -> float:
        return total_of(averaged(self._marginals))[0]

    def _named(self, wanted: Sequence[Columns]) -> list[Marginal]:
        """These need no choosing. Each has about four times the share of a chosen one."""
        part = min(
            max(_LEAST_FOCUS, 4 * len(wanted) / (4 * len(wanted) + self._picks)), _MOST_FOCUS
        )
        shapes = []
        for columns in wanted:
            if self._graph.has_room(columns, 2 * MODEL_CELLS):
                self._graph = self._graph.plus(columns)
                shapes.append(self._shapes.of(columns)[0])
        return self._measure(shapes, divided(self._noisy.left, [part, 1 - part])[0])

    def _round(self, drawn: Sequence[Bins], count: int, share: Fraction) -> list[Marginal]:
        choosing, measuring = divided(share, [_CHOOSING, 1 - _CHOOSING])
        offered, cells = self._shapes.offered(self._graph, self._generator), self._graph.cells()
        growth = {each: max(self._graph.plus(each).cells() - cells, 0) for each in dict(offered)}
        offered = [each for each in offered if growth[each[0]] <= max(MODEL_CELLS - cells, 0)]
        total, deviation = self._total, self._noisy.deviation(measuring / count)
        candidates = []
        for shape, shares in zip(offered, shares_in(offered, drawn), strict=True):
            crowding = _CROWDING * total * growth[shape[0]] / MODEL_CELLS
            penalty = self._penalty(total * shares, total, deviation) + crowding
            candidates.append(Candidate(self._shapes.axes(shape), total * shares, penalty))
        pick, picked, chosen = self._noisy.chooser(candidates), list[Columns](), list[Shape]()
        for turn in range(count):
            room = max(MODEL_CELLS - self._graph.cells(), 0)
            among = _worth_picking([each for each, _ in offered], growth, room, picked)
            wanted = self._stressed if (len(self._marginals) + turn) % 2 else set()  # every other
            favoured = [at for at in among if wanted.intersection(offered[at][0])]
            shape = offered[pick(favoured or among, choosing / count)]
            picked.append(shape[0])
            # With this round's other picks, it may add more cells than it would have alone.
            if self._graph.has_room(shape[0], max(MODEL_CELLS, cells)):
                self._graph = self._graph.plus(shape[0])
                chosen.append(shape)
        return self._measure(chosen, measuring)

    def _measure(self, shapes: Sequence[Shape], share: Fraction) -> list[Marginal]:
        if not shapes:
            return []
        shares = divided(share, [cells_of(each) ** _SIZE_POWER for each in shapes])
        noisy = self._noisy.measure([*map(self._shapes.axes, shapes)], shares)
        found = [
            Marginal(*shape, values.ravel().tolist(), [self._noisy.deviation(own) ** 2])
            for shape, values, own in zip(shapes, noisy, shares, strict=True)
        ]
        self._marginals += found
        return found

    def _penalty(self, estimate: Floats, total: float, deviation: float) -> float:
        """Of the L1 error that measuring would leave, which is less in cells that are nearly empty.

        The estimate comes from simulated rows, whose own error must not pass for the model's.
        """
        noise = np.minimum(deviation, _FLOOR * deviation + estimate)
        simulation = _SPREAD * total * estimate / self._simulated
        return _PENALTY * float(np.sqrt(noise**2 + simulation).sum())


def _worth_picking(
    offered: Sequence[Columns], growth: Mapping[Columns, int], room: int, picked: Sequence[Columns]
) -> list[int]:
    """Those that fit and, while there are any, that relate columns which the round has not joined.

    Until the model is fitted again, joined columns still look as unrelated as they were.
    """
    part: dict[int, int] = {}
    for columns in picked:
        joined = {part.setdefault(at, at) for at in columns}
        part = {at: min(joined) if own in joined else own for at, own in part.items()}
    fitting = [at for at, each in enumerate(offered) if growth[each] <= room]
    apart = [at for at in fitting if len({part.get(c, c) for c in offered[at]}) == len(offered[at])]
    if any(len(offered[at]) > 1 for at in apart):
        return apart
    return [at for at in fitting if offered[at] not in picked] or fitting
