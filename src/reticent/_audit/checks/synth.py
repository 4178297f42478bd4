"""Synthetic tables: whole releases are replayed, and each kind of step is tried alone.

Alone, a step is given all that a real release leaves for its marginals, so it is held to that
release's charge with next to no slack.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._accounting import EVERYONE
from reticent._audit.checks import table_people as people
from reticent._audit.checks.table_taps import TAPS
from reticent._audit.checks.tables import Case
from reticent._audit.findings import Check, Finding, sampled
from reticent._audit.replay import Replay
from reticent._synth.publish import Job
from reticent._synth.question import read_question
from reticent._synth.receipts import paid_receipt
from reticent._synth.stored import to_table
from reticent._tables.engines.joint import Axis
from reticent._tables.measure import marginals
from reticent._tables.measure.marginals import Candidate, NoisyMarginals
from reticent._tables.plan.options import SynthOptions
from reticent._tables.plan.request import read_request
from reticent._tables.release.published import Release
from reticent._tables.release.table import Table

_PURE = {"epsilon": 1, "noise": "laplace"}
_GAUSSIAN = {"epsilon": 1, "delta": 0.05}


def _step(take: Any, columns: Sequence[str], table: Table, **options: Any) -> Release:
    """A release up to its first marginal, and then `take` in place of the rounds."""
    request, id = read_request(SynthOptions(**options), SynthOptions)  # type: ignore[typeddict-item]
    job = Job(table._runner, read_question(columns, None, None), request, id or "")
    outcome, after = job.paid()
    assert outcome.marginals is not None
    sizes = [each.null + 1 for each in outcome.plan.attributes]
    axes = [Axis(at, np.arange(1, size), np.arange(size)) for at, size in enumerate(sizes)]
    with closing(outcome.marginals) as noisy:
        return Release(id or "", [take(noisy, axes)], paid_receipt(job.synthesis, outcome, after))


def _stored(table: Table, **options: Any) -> Release:
    """What the ledger keeps, which the rows follow from, with the receipt that they give."""
    made = table.synthesize(**options)
    return Release(made.id, [to_table(made._generator.measurements)], made.receipt)


def _measure(noisy: NoisyMarginals, axes: Sequence[Axis]) -> pa.Table:
    (counts,) = noisy.measure([tuple(axes)], [noisy.left])
    keys = np.arange(counts.size)
    return pa.table({"g": pa.array(keys, mask=keys == keys[-1]), "v": counts})


def _sum(noisy: NoisyMarginals, axes: Sequence[Axis]) -> pa.Table:
    """With weights that must be clamped."""
    return pa.table({"v": [noisy.measure_sum(axes[0], np.array([-3, 3, np.nan]), noisy.left)]})


def _skewed(name: str, _: int) -> Iterator[Finding]:
    """The usual crowd has no long tail, so its release measures no sum."""
    at, case = np.arange(1, 2001), Case(_stored, {"epsilon": 8, "delta": 0.1, "columns": "k,x"})
    crowd = people.rows(at, 0, 100 / at**0.7, at % 2, "public")
    added = people.intruders(EVERYONE, single=False)
    replay = Replay(case.published, crowd, TAPS)
    neighbours = {who: pa.concat_tables([rows, crowd]) for who, rows in added.items()}
    yield replay.finding(name, replay.published[0][EVERYONE], neighbours)


def _choose(noisy: NoisyMarginals, axes: Sequence[Axis]) -> pa.Table:
    """Among no rows, both estimates are as far off. One more person mends the first alone."""
    wrong = np.eye(axes[0].size)
    candidates = [Candidate((axes[0],), 2 * wrong[at], 0) for at in (0, 1)]
    return pa.table({"v": [noisy.chooser(candidates)([0, 1], noisy.left)]})


def _choosing(options: Mapping[str, Any], name: str, trials: int) -> Iterator[Finding]:
    """A release picks once, so the real pick is repeated on the release's real scores."""
    case = Case(partial(_step, _choose, ["g"]), options)
    fewer = people.rows([1, 2], people.GROUPS - 1, 0, 0, "public")
    more = pa.concat_tables([fewer, people.rows(0, [0, 0], 0, 0, "public")])
    heavy = pa.concat_tables([fewer, people.rows(0, np.zeros(300, int), 0, 0, "public")])
    replay = Replay(case.published, fewer, TAPS)
    claim = replay.published[0][EVERYONE]
    found = replay.finding(name, claim, {"a person at the limit": more, "a heavy person": heavy})
    yield found
    if found.replayed is None:  # the two runs parted, so there is no one choice to repeat
        return
    outputs = []
    for choice in replay.tape.steps[-1], replay.against(more).steps[-1]:
        losses = np.tile(choice.exact.astype(np.int64), (trials, 1))
        outputs.append(vars(marginals)["choose"](losses, choice.public[1]))
    yield sampled(name, claim, *outputs)


_MEASURE, _SUM = partial(_step, _measure, ["g"]), partial(_step, _sum, ["k"])
# The budgets are large enough for sixty people to have bins, and marginals to choose among.
_CASES = {
    "measuring": Case(_MEASURE, _PURE, others=0, excess=3),
    "measuring-gaussian": Case(_MEASURE, _GAUSSIAN, others=0, single=True),
    "measuring-tiers": Case(_MEASURE, {"share": 0.25}, tiered=True),
    "measuring-weighted": Case(_MEASURE, _PURE | {"max_rows": 1}, weighted=True),
    "summing": Case(_SUM, _PURE),
    "summing-gaussian": Case(_SUM, _GAUSSIAN, single=True),
    "release": Case(_stored, {"epsilon": 8, "delta": 0.1, "focus": ["k", "g,x"]}),
    "release-limits": Case(
        _stored, {"epsilon": 8, "max_rows": "auto", "columns": "g,k"}, weighted=True
    ),
}

CHECKS = [
    *(Check(f"synth/{name}", case.run) for name, case in _CASES.items()),
    Check("synth/release-skewed", _skewed),
    Check("synth/choosing", partial(_choosing, _PURE)),
    Check("synth/choosing-gaussian", partial(_choosing, _GAUSSIAN)),
]
