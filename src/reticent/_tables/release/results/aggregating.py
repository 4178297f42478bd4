"""GROUP BY, windows and ORDER BY over released rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa

from reticent._tables.estimate.draws import Draws, opened
from reticent._tables.relation.calls import Call, Ordering
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import PERSON
from reticent._tables.relation.nodes import Reduce, Relation, Sort, Window
from reticent._tables.release.results.calculation import RESULT, Calculator, Step, Target
from reticent._tables.release.results.frames import Flags, Frame, Places, RareKeys, any_by, floats
from reticent.personal._planner import Floats

# Keys that were too rare to be chosen have the smallest groups, so these can do without them.
_ABOUT_THE_LARGEST = {"max", "first", "lag", "lead", "first_value", "last_value", "nth_value"}
_RANKS = {"row_number", "rank", "dense_rank"}


def reduced(calculator: Calculator, node: Reduce, frame: Frame, wanted: set[str]) -> Frame:
    keys = [str(key.value) for key in node.keys]
    numbers, firsts = _numbered(frame, keys)
    frame, group = calculator.added(frame, Expr("column", "number"), pa.array(numbers))
    to = Target(group, len(firsts) if keys else 1)

    def any_row(flags: Flags) -> Flags:
        return any_by(numbers, flags, to.size) | (not keys)

    groups = Frame(
        any_row(frame.shown),
        {name: frame.values[name].take(firsts) for name in keys},
        present=frame.present and cache(lambda: any_row(frame.presence())),
        rare_keys=frame.in_part().rare_keys if keys else RareKeys.NONE,
    )
    for name in wanted.intersection(node.calls):
        rows, call = _stored(calculator, frame, node.calls[name])
        step: Step = partial(Reduce, keys=(PERSON, group), calls={RESULT: call})
        values, draws = _worked_out(calculator, rows, step, to)
        if call.function.startswith("count") and not keys:  # of no rows, it is 0
            values, draws = values.fill_null(0), partial(_zero_for_null, draws)
        draws = _with_rare_keys(draws, call, frame.in_part() if keys else frame)
        groups = _with_result(calculator, groups, name, values, draws)
    return groups


def windowed(calculator: Calculator, node: Window, frame: Frame, wanted: set[str]) -> Frame:
    frame, order = _orderings(calculator, frame, node.order)
    frame, partition = _columns(calculator, frame, node.partition)
    for name in wanted.intersection(node.calls):
        frame, call = _stored(calculator, frame, node.calls[name])
        values, draws = _worked_out(calculator, frame, partial(_window, partition, order, call))
        if not (call.function in _RANKS and order and order[0].descending):
            draws = _with_rare_keys(draws, call, frame.in_part() if partition or order else frame)
        frame = _with_result(calculator, frame, name, values, draws)
    return frame


def in_order(calculator: Calculator, node: Sort, frame: Frame) -> Frame:
    frame, order = _orderings(calculator, frame, node.order)
    step = partial(_window, (), order, Call("row_number"))
    places = np.cumsum(frame.shown).astype(float)
    if order:
        places = floats(calculator.values(frame, step, frame.shown))

    def within(place: Floats) -> Flags:
        last = node.offset + (np.inf if node.limit is None else node.limit)
        return (place > node.offset) & (place <= last)

    def present() -> Flags:
        return within(calculator.draws(frame, step, frame.presence()).filled(0))

    kept = frame
    if node.limit is not None or node.offset:
        kept = replace(frame.in_part(), shown=frame.shown & within(places), present=cache(present))
    return kept.take(np.argsort(places, kind="stable"))


def _worked_out(
    calculator: Calculator, frame: Frame, step: Step, to: Target | None = None
) -> tuple[pa.Array, Callable[[], Draws]]:
    values = calculator.values(frame, step, frame.shown, to)
    return values, lambda: calculator.draws(frame, step, frame.presence(), to)


def _with_rare_keys(draws: Callable[[], Draws], call: Call, frame: Frame) -> Callable[[], Draws]:
    """Any number of groups may be missing, so most answers are open."""
    whole_sum = call.function == "sum" and frame.rare_keys is RareKeys.POOLED
    if not frame.rare_keys or whole_sum or call.function in _ABOUT_THE_LARGEST:
        return draws
    return lambda: opened(draws())


def _with_result(
    calculator: Calculator, frame: Frame, name: str, values: pa.Array, draws: Callable[[], Draws]
) -> Frame:
    if values.type not in {pa.float64(), pa.bool_()}:
        return frame.with_column(name, values)
    return frame.with_column(name, values, calculator.simulation.noisy(draws, floats(values)))


def _numbered(frame: Frame, keys: Sequence[str]) -> tuple[Places, Places]:
    """Each row's group, in the order that they first appear, and each group's first row."""
    codes = np.zeros((len(keys) or 1, len(frame)), np.intp)
    for at, key in enumerate(keys):
        codes[at] = frame.values[key].dictionary_encode("encode").indices
    _, firsts, numbers = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers], np.sort(firsts)


def _columns(
    calculator: Calculator, frame: Frame, exprs: Sequence[Expr]
) -> tuple[Frame, tuple[Expr, ...]]:
    columns = []
    for expr in exprs:
        frame, column = calculator.stored(frame, expr)
        columns.append(column)
    return frame, tuple(columns)


def _orderings(
    calculator: Calculator, frame: Frame, order: Sequence[Ordering]
) -> tuple[Frame, tuple[Ordering, ...]]:
    frame, exprs = _columns(calculator, frame, [each.expr for each in order])
    return frame, tuple(replace(by, expr=expr) for by, expr in zip(order, exprs, strict=True))


def _stored(calculator: Calculator, frame: Frame, call: Call) -> tuple[Frame, Call]:
    frame, args = _columns(calculator, frame, call.args)
    frame, order = _orderings(calculator, frame, call.order)
    return frame, replace(call, args=args, order=order)


def _window(
    partition: tuple[Expr, ...], order: tuple[Ordering, ...], call: Call, rows: Relation
) -> Relation:
    return Window(rows, (PERSON, *partition), order, {RESULT: call})


def _zero_for_null(draws: Callable[[], Draws]) -> Draws:
    return np.ma.masked_array(draws().filled(0))
