"""From bins to values, and so to rows that break no rule. All of it is post-processing."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reticent._errors import PolicyError
from reticent._progress import report
from reticent._synth.domains import Domain
from reticent._synth.fitting import Fitter
from reticent._synth.memory import DRAWN_AT_ONCE, MODEL_CELLS
from reticent._synth.model import Bins, Model
from reticent._synth.rules import Flags, Rules
from reticent._synth.stored import Column
from reticent._synth.tree import Columns, Graph

_PROBES, _MOST_PROBED = 200_000, 20_000  # rows tried for a rule, and combinations of its bins
_SAME_BINS, _TRIES = 30, 60  # for a row that breaks a rule: with new values alone, and in all


def values_in(column: Column, bins: Bins, generator: np.random.Generator) -> pa.Array:
    """A piece of each bin, by the pieces' rows, and then any code of that piece."""
    own, rows = np.array(column.bins), np.array(column.rows)
    empty = np.bincount(own, rows)[own] == 0
    weights = np.where(empty, 1, rows) / np.bincount(own, np.where(empty, 1, rows))[own]
    held = np.flatnonzero(weights)
    held = held[np.argsort(own[held], kind="stable")]
    # The pieces of bin b fill the stretch from b to b + 1, over which its rows are evenly spread.
    counts, order = np.bincount(bins), np.lexsort((generator.random(bins.size), bins))
    places = np.empty(bins.size)
    places[order] = np.arange(bins.size) - (np.cumsum(counts) - counts)[bins[order]]
    places = bins + (places + generator.random(counts.size)[bins]) / counts[bins]
    ends = np.searchsorted(own[held], [bins, bins + 1])
    found = np.searchsorted(np.cumsum(weights[held]), places, "right")
    piece = held[np.clip(found, ends[0], ends[1] - 1)]
    starts = np.array([*column.starts, column.starts[-1] + 1])
    codes = generator.integers(starts[piece], starts[piece + 1])
    return column.domain.values(codes, codes > column.domain.last)


def draw_rows(
    model: Model, columns: Sequence[Column], rules: Rules, count: int, seed: Sequence[int]
) -> tuple[pa.Table, list[Bins]]:
    """The rows, and each column's bins in them."""
    generator, tables, bins = np.random.default_rng(seed), [], []
    for done in range(0, count, DRAWN_AT_ONCE):
        report(f"Drawing rows: {done:,} of {count:,}")
        values, drawn = _lawful(model, columns, rules, min(DRAWN_AT_ONCE, count - done), generator)
        tables.append(pa.table(values, [column.domain.name for column in columns]))
        bins.append([each.astype(np.int16) for each in drawn])
    return pa.concat_tables(tables), [np.concatenate(each) for each in zip(*bins, strict=True)]


def _lawful(
    model: Model,
    columns: Sequence[Column],
    rules: Rules,
    count: int,
    generator: np.random.Generator,
) -> tuple[list[pa.Array], list[Bins]]:
    """A row that breaks a rule gets other values of its bins, and failing that, other bins."""
    bins, waiting = model.draw(count, generator), np.arange(count)
    parts, places = [], []
    for turn in range(_TRIES):
        if turn >= _SAME_BINS:
            for own, new in zip(bins, model.draw(waiting.size, generator), strict=True):
                own[waiting] = new
        values = [
            values_in(c, own[waiting], generator) for c, own in zip(columns, bins, strict=True)
        ]
        if not rules:
            return values, bins
        broken = rules.broken(dict(enumerate(values)))
        parts.append([each.filter(~broken) for each in values])
        places.append(waiting[~broken])
        if not (waiting := waiting[broken]).size:
            break
    good = np.concatenate(places)
    if not good.size:
        raise PolicyError(
            "Every row that was drawn is `impossible` by the policy's [synth] section, so the real "
            "rows nearly all are too. Correct it, and make a new release."
        )
    taken = np.empty(count, np.intp)
    taken[good] = np.arange(good.size)
    taken[waiting] = generator.integers(good.size, size=waiting.size)  # as a last resort
    values = [pa.concat_arrays(each).take(taken) for each in zip(*parts, strict=True)]
    return values, [own[good[taken]] for own in bins]


def fitter_for(columns: Sequence[Column], rules: Rules) -> Fitter:
    """Its models give no chance to bins in which every row that was tried breaks a rule.

    A rule that would make the model too large is left to `draw_rows`.
    """
    generator, sizes = np.random.default_rng(0), [column.size for column in columns]
    graph, possible = Graph.of(sizes, []), dict[Columns, Flags]()
    for places in dict.fromkeys(rule.columns for rule in rules):
        cells = math.prod(shape := [sizes[at] for at in places])
        if cells <= _MOST_PROBED and graph.has_room(places, MODEL_CELLS // 2):
            graph, tries = graph.plus(places), min(_PROBES // cells, 500)
            bins = np.unravel_index(np.tile(np.arange(cells), tries), shape)
            pairs = zip(places, bins, strict=True)
            values = {at: values_in(columns[at], own, generator) for at, own in pairs}
            broken = rules.broken(values, [rule for rule in rules if rule.columns == places])
            possible[places] = np.asarray(~broken.reshape(tries, cells).all(axis=0))
    return Fitter([column.shares for column in columns], possible)


def any_possible(rules: Rules, domains: Sequence[Domain]) -> bool:
    """Whether any of many rows, with values from the policy alone and no NULL, breaks no rule."""
    generator, values = np.random.default_rng(0), {}
    for at in {at for rule in rules for at in rule.columns}:
        domain = domains[at]
        marks = [edge + step for edge in rules.edges(domain) for step in (-1, 0)]
        near = np.clip([*marks, domain.first, domain.last], domain.first, domain.last)
        anywhere = generator.integers(domain.first, domain.last + 1, _MOST_PROBED)
        codes = np.concatenate([anywhere, generator.choice(near, _MOST_PROBED)])
        values[at] = domain.values(generator.permutation(codes))
    return not rules or not rules.broken(values).all()
