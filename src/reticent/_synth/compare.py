"""A synthetic table beside its source, exactly. It is private: nothing here may be published."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._errors import QueryError
from reticent._ledger.id_locks import id_lock
from reticent._policy.readers import column_reader
from reticent._progress import report
from reticent._sources import select
from reticent._sources.connection import connect, one_database, stream
from reticent._sources.postgres import one_snapshot
from reticent._synth.publish import stored_generator
from reticent._synth.stored import Column
from reticent._tables.release.runner import ReleaseRunner
from reticent.personal._planner import Floats

_BATCH = 1 << 18
_SCALE = 2.0**100  # so that a sum of the largest floats is finite


class _Tally:
    """Of each column and pair, in the release's own bins, with NULL always apart."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self.rows = columns, 0
        sizes = [column.size + 1 for column in columns]
        sets = [*combinations(range(len(sizes)), 1), *combinations(range(len(sizes)), 2)]
        self._tables = {each: np.zeros([sizes[at] for at in each]) for each in sets}
        self._sums = np.zeros(len(columns))

    def add(self, values: Sequence[pa.Array], weights: Floats) -> None:
        bins = []
        for at, (column, own) in enumerate(zip(self._columns, values, strict=True)):
            domain, codes = column.domain, column.domain.codes(own)
            pieces = np.searchsorted(column.starts, codes, "right") - 1
            bins.append(np.array([*column.bins[:-1], column.size])[pieces])
            if domain.type in {"number", "integer"} and not domain.keys:
                numbers = own.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
                ends = domain.values(np.array([domain.first, domain.last])).to_pylist()
                self._sums[at] += np.nansum(np.clip(numbers, *ends) / _SCALE * weights)
        for places, table in self._tables.items():
            cells = np.ravel_multi_index([bins[at] for at in places], table.shape)
            table += np.bincount(cells, weights, table.size).reshape(table.shape)
        self.rows += len(weights)

    def shares(self, *places: int) -> Floats:
        return np.asarray(self._tables[places] / self._tables[places].sum())

    def summary(self, at: int) -> dict[str, float | None]:
        domain, present = self._columns[at].domain, self._tables[at,][:-1].sum()
        has_mean = present and domain.type in {"number", "integer"} and not domain.keys
        mean = float(self._sums[at] / present * _SCALE) if has_mean else None
        return {"null": float(self.shares(at)[-1]), "mean": mean}


def compare(runner: ReleaseRunner, id: str) -> dict[str, Any]:
    """With every row of the source as it is now, whatever its tier, and with no row limit."""
    with id_lock(runner.ledger, id):
        generator = stored_generator(runner, id)
    measurements = generator.measurements
    columns, weighted = measurements.columns, measurements.sample_size is not None
    real, synthetic = _Tally(columns), _Tally(columns)
    with one_database(), one_snapshot():
        for values, weights in _source_rows(runner, columns, weighted):
            real.add(values, weights)
    if not real._tables[0,].any():
        raise QueryError("(private) The source has no rows to compare with. Check the policy.")
    for batch in generator.release(None).to_arrow().to_batches(_BATCH):
        synthetic.add(batch.columns, np.ones(len(batch)))

    def distance(*places: int) -> float:
        return _distance(real.shares(*places), synthetic.shares(*places))

    names = [column.domain.name for column in columns]
    together = {pair for each in measurements.marginals for pair in combinations(each.columns, 2)}
    pairs: list[dict[str, Any]] = [
        {
            "columns": [names[a], names[b]],
            "distance": distance(a, b),
            "strength": _distance(real.shares(a, b), np.outer(real.shares(a), real.shares(b))),
            "measured": (a, b) in together,
        }
        for a, b in combinations(range(len(names)), 2)
    ]
    return {
        "private": True,
        "rows": {"real": real.rows, "synthetic": synthetic.rows},
        "columns": [
            {"name": name, "distance": distance(at)}
            | {"real": real.summary(at), "synthetic": synthetic.summary(at)}
            for at, name in enumerate(names)
        ],
        "pairs": sorted(pairs, key=lambda each: -each["distance"]),
        "mean": float(np.mean([each["distance"] for each in pairs])) if pairs else None,
    }


def _distance(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).sum() / 2)


def _source_rows(
    runner: ReleaseRunner, columns: Sequence[Column], weighted: bool
) -> Iterator[tuple[list[pa.Array], Floats]]:
    policy, source, wanted = runner.policy, runner.source(), {}
    for at, domain in enumerate(column.domain for column in columns):
        declared = policy.columns.get(domain.name)
        if declared is None or declared.type != domain.type:
            raise QueryError(
                f"The policy no longer has {domain.name!r} as a column of type {domain.type}, so "
                "the source cannot be compared. Put it back."
            )
        wanted[f"c{at}"] = domain.name, column_reader(declared)
    if weighted:
        if policy.weight is None:
            raise QueryError(
                "This release is weighted, and the policy has no `weight`. Put it back."
            )
        wanted["weight"] = policy.weight, column_reader(weight := policy.columns[policy.weight])
    source.check([*dict.fromkeys(name for name, _ in wanted.values())])
    with connect(policy.memory_gb) as db:
        for batch in stream(db, select(db, source, wanted), _BATCH):
            report("Comparing")
            weights = np.ones(len(batch))
            if weighted:
                low, high = np.array(weight.bounds, float)
                given = batch["weight"].cast(pa.float64()).to_numpy(zero_copy_only=False)
                weights = np.nan_to_num(np.clip(given, low, high))
            yield [batch[f"c{at}"] for at in range(len(columns))], weights
