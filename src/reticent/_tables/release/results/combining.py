"""Joins and unions of released rows, with each other or with public ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from reticent._tables.engines import sql_tree
from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import Select, column
from reticent._tables.estimate.draws import Draws, stacked
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import all_of
from reticent._tables.relation.nodes import Join, Union
from reticent._tables.release.results.calculation import Calculator, for_sql
from reticent._tables.release.results.frames import Flags, Frame, Places, any_by, floats


def joined(calculator: Calculator, node: Join, left: Frame, right: Frame) -> Frame:
    lefts, rights = _pairs(calculator, all_of(node.on), left, right)
    matched = any_by(lefts, right.shown[rights], len(left))
    rare_keys = max(each.in_part().rare_keys for each in (left, right))
    left = replace(left, rare_keys=rare_keys)

    def matched_in_draws() -> Flags:
        return any_by(lefts, right.presence()[rights], len(left))

    def having(match: bool) -> Frame:
        """The left rows with a match, or those without."""
        if right.present is None:
            return left.take(np.flatnonzero(matched == match))
        present = cache(lambda: left.presence() & (matched_in_draws() == match))
        return replace(left, shown=left.shown & (matched == match), present=present)

    def marks() -> Draws:
        return np.ma.masked_array(matched_in_draws().astype(float))

    if node.how == "mark":
        noisy = right.present and calculator.simulation.noisy(marks, matched.astype(float))
        return left.with_column(str(node.mark), pa.array(matched), noisy)
    if node.how in {"semi", "anti"}:
        return having(node.how == "semi")
    if node.how == "inner":
        return _side_by_side(left.take(lefts), right.take(rights))
    alone = np.flatnonzero(~matched) if right.present is None else np.arange(len(left))
    order = np.argsort(np.append(lefts, alone), kind="stable")
    unmatched = _side_by_side(having(False), right.take(np.full(len(alone), -1)))
    pairs = _side_by_side(left.take(lefts), right.take(rights))
    return _stacked(calculator, [pairs, unmatched]).take(order)


def united(calculator: Calculator, node: Union, frames: Sequence[Frame], wanted: set[str]) -> Frame:
    parts = []
    for at, frame in enumerate(frames):
        part = replace(frame.in_part(), values={}, noisy={})
        for name in wanted.intersection(node.outputs):
            part = part.with_column(name, *calculator.column(frame, node.outputs[name][at]))
        parts.append(part)
    return _stacked(calculator, parts)


def _pairs(calculator: Calculator, on: Expr, left: Frame, right: Frame) -> tuple[Places, Places]:
    """The rows that match, in the order of the left and then of the right."""
    space = DuckSpace(calculator.db())
    compiler, used = Compiler(space, Inputs({}, {}, False), ""), set(on.columns())

    def side(name: str, frame: Frame) -> str:
        values = {compiler.names[n]: for_sql(v) for n, v in frame.values.items() if n in used}
        return space.register(f"{name}_rows", pa.table({name: np.arange(len(frame))} | values))

    places = [column("l"), column("r")]
    both = sql_tree.Join(side("l", left), side("r", right), compiler.value(on))
    found = space.fetch(Select(places, both, order_by=places).render(space.sql))
    return found["l"].to_numpy(), found["r"].to_numpy()


def _side_by_side(left: Frame, right: Frame) -> Frame:
    return Frame(
        left.shown & right.shown,
        {**left.values, **right.values},
        {**left.noisy, **right.noisy},
        (left.present or right.present) and cache(lambda: left.presence() & right.presence()),
        left.rare_keys,
    )


def _stacked(calculator: Calculator, frames: Sequence[Frame]) -> Frame:
    simulation = calculator.simulation

    def present() -> Flags:
        draws = 2 * simulation.batch
        return np.vstack([np.broadcast_to(each.presence(), (len(each), draws)) for each in frames])

    whole = Frame(
        np.concatenate([each.shown for each in frames]),
        present=cache(present) if any(each.present for each in frames) else None,
        rare_keys=max(each.rare_keys for each in frames),
    )
    for name in frames[0].values:
        values, noisy = _of_one_type([each.values[name] for each in frames]), None
        if any(name in each.noisy for each in frames):
            errors = (f.noisy.get(name) or simulation.exact(floats(f.values[name])) for f in frames)
            noisy = stacked(list(errors))
        whole = whole.with_column(name, pa.concat_arrays(values), noisy)
    return whole


def _of_one_type(parts: Sequence[pa.Array]) -> list[pa.Array]:
    """Whole numbers stay so beside NULL."""
    types = {each.type for each in parts if each.null_count < len(each)} or {parts[0].type}
    shared = pa.float64() if pa.float64() in types else min(types, key=str)
    return [each.cast(shared, safe=False) for each in parts]
