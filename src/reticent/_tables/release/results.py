"""The released part of a statement's relation, worked out node by node. All is post-processing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from reticent._tables.engines import sql_tree
from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import RawQuery, Select, all_of, column
from reticent._tables.estimate.draws import Draws, stacked
from reticent._tables.relation.calls import Call, Ordering
from reticent._tables.relation.expressions import TRUE, Expr
from reticent._tables.relation.facts import PERSON, Kind
from reticent._tables.relation.facts import all_of as every
from reticent._tables.relation.nodes import (
    Filter,
    Join,
    Map,
    Measured,
    Reduce,
    Relation,
    Sort,
    Union,
    Window,
)
from reticent._tables.relation.query import Lookup, Query, scans
from reticent._tables.release.calculation import RESULT, Calculator, Step, for_sql
from reticent._tables.release.frames import Flags, Frame, Places, floats
from reticent._tables.release.groups import Groups
from reticent.personal._planner import Floats

_NUMBER = Expr("column", "number")


class Results:
    """`measured` has each of the statement's measurements, and the groups that serve it."""

    def __init__(
        self,
        measured: Sequence[tuple[Query, Groups]],
        published: Callable[[str], Lookup],
        calculator: Calculator,
    ) -> None:
        self._measured, self._published, self._calculator = measured, published, calculator

    def frame(self, relation: Relation, wanted: set[str]) -> Frame:
        if relation.kind is Kind.PUBLIC:
            return self._public(relation, wanted)
        if isinstance(relation, Measured):
            return self._groups(relation, wanted)
        frames = [self.frame(*each) for each in relation.needs(wanted)]
        match relation:
            case Join():
                return self._join(relation, *frames)
            case Union():
                return self._union(relation, frames, wanted)
            case Reduce():
                return self._reduce(relation, *frames, wanted=wanted)
            case Sort():
                return self._sort(relation, *frames)
            case Filter():
                return self._filter(relation.condition, *frames)
        (frame,) = frames
        if isinstance(relation, Map):
            for name in wanted.intersection(relation.added):
                frame = frame.with_column(
                    name, *self._calculator.column(frame, relation.added[name])
                )
            return frame
        assert isinstance(relation, Window)
        for name in wanted.intersection(relation.calls):
            frame = self._window(relation, name, frame)
        return frame

    def _groups(self, node: Measured, wanted: set[str]) -> Frame:
        query, groups = self._measured[node.measurement]
        possible = np.ones(groups.outcome.plan.group_count, bool)
        if query.possible != TRUE:
            keys = {f"g{at}": groups.keys[each.expr] for at, each in enumerate(query.groups)}
            possible = _flags(self._calculator.column(Frame(possible, keys), query.possible)[0])
        return groups.frame(
            {name: query.groups[at].expr for name, at in node.keys.items()},
            {name: query.aggregates[at] for name, at in node.values.items() if name in wanted},
            possible,
        )

    def _public(self, relation: Relation, wanted: set[str]) -> Frame:
        space, tables, aliases = DuckSpace(self._calculator.db()), {}, {}
        for at, table in enumerate({scan.table: None for scan, _ in scans(relation, wanted)}):
            rows = self._published(table).rows
            aliases[table] = {name: f"c{at}" for at, name in enumerate(rows.column_names)}
            rows = rows.rename_columns([*aliases[table].values()])
            tables[table] = RawQuery(f"FROM {space.register(f'public{at}', rows)}")
        compiler = Compiler(space, Inputs(tables, aliases, False), "")
        found = space.fetch(compiler.rows(relation, wanted).render(space.sql))
        found = found.sort_by([(name, "ascending") for name in found.column_names])
        values = {name: found[compiler.names[name]].combine_chunks() for name in wanted}
        return Frame(np.ones(len(found), bool), values)

    def _filter(self, test: Expr, frame: Frame) -> Frame:
        frame, test = self._calculator.without_ends(frame, test)
        passing = _flags(self._calculator.column(frame, test)[0])
        if frame.noisy.keys().isdisjoint(test.columns()):
            return frame.take(np.flatnonzero(passing))

        def present() -> Flags:
            passes: Flags = self._calculator.draws_of(frame, test).filled(0) == 1
            return frame.presence() & passes

        return replace(frame, shown=frame.shown & passing, present=cache(present))

    def _sort(self, node: Sort, frame: Frame) -> Frame:
        frame, order = self._orderings(frame, node.order)
        step = partial(_window, (), order, Call("row_number"))
        places = np.cumsum(frame.shown).astype(float)
        if order:
            places = floats(self._calculator.values(frame, step, frame.shown))

        def within(place: Floats) -> Flags:
            last = node.offset + (np.inf if node.limit is None else node.limit)
            return np.asarray((place > node.offset) & (place <= last))

        def present() -> Flags:
            return within(self._calculator.draws(frame, step, frame.presence()).filled(0))

        limited = node.limit is not None or node.offset
        ranked = replace(frame, shown=frame.shown & within(places))
        return replace(ranked, present=cache(present) if limited else frame.present).take(
            np.argsort(places, kind="stable")
        )

    def _window(self, node: Window, name: str, frame: Frame) -> Frame:
        frame, order = self._orderings(frame, node.order)
        frame, partition = self._columns(frame, node.partition)
        frame, call = self._call(frame, node.calls[name])
        step = partial(_window, partition, order, call)
        values = self._calculator.values(frame, step, frame.shown)
        draws = partial(self._draws, frame, step)
        return self._with_result(frame, name, values, draws)

    def _reduce(self, node: Reduce, frame: Frame, *, wanted: set[str]) -> Frame:
        numbers, firsts = self._numbered(frame, node.keys)
        frame, group = self._calculator.added(frame, _NUMBER, pa.array(numbers))
        size, keys = max(len(firsts), not node.keys), [str(key.value) for key in node.keys]

        def any_row(flags: Flags) -> Flags:
            found = np.full((size, *flags.shape[1:]), not keys)
            np.logical_or.at(found, numbers, flags)
            return found

        groups = Frame(
            any_row(frame.shown),
            {name: frame.values[name].take(firsts) for name in keys},
            present=frame.present and cache(lambda: any_row(frame.presence())),
        )
        for name in wanted.intersection(node.calls):
            rows, call = self._call(frame, node.calls[name])
            step: Step = partial(Reduce, keys=(PERSON, group), calls={RESULT: call})
            values = self._calculator.values(rows, step, rows.shown, group, size)
            draws = partial(self._draws, rows, step, group, size)
            if call.function.startswith("count") and not keys:  # of no rows, it is 0
                values, draws = values.fill_null(0), partial(_zero_for_null, draws)
            groups = self._with_result(groups, name, values, draws)
        return groups

    def _join(self, node: Join, left: Frame, right: Frame) -> Frame:
        right = right if node.how == "inner" else right.only_shown()
        lefts, rights = self._pairs(node.on, left, right)
        matched = np.isin(np.arange(len(left)), lefts)
        if node.how == "mark":
            return left.with_column(str(node.mark), pa.array(matched))
        if node.how in {"semi", "anti"}:
            return left.take(np.flatnonzero(matched == (node.how == "semi")))
        if node.how == "left":
            alone = np.flatnonzero(~matched)
            lefts, rights = np.append(lefts, alone), np.append(rights, np.full(len(alone), -1))
        order = np.lexsort([rights, lefts])
        left, right = left.take(lefts[order]), right.take(rights[order])
        return Frame(
            left.shown & right.shown,
            {**left.values, **right.values},
            {**left.noisy, **right.noisy},
            (left.present or right.present) and cache(lambda: left.presence() & right.presence()),
        )

    def _pairs(self, on: Sequence[Expr], left: Frame, right: Frame) -> tuple[Places, Places]:
        space = DuckSpace(self._calculator.db())
        compiler, sides = Compiler(space, Inputs({}, {}, False), ""), []
        test, used = compiler.value(every(on)), set(every(on).columns())
        for side, frame in ("l", left), ("r", right):
            values = {compiler.names[n]: for_sql(v) for n, v in frame.values.items() if n in used}
            sides.append(
                space.register(f"{side}_rows", pa.table({side: np.arange(len(frame))} | values))
            )
        pairs = Select([column("l"), column("r")], sql_tree.Join(sides[0], sides[1], all_of(test)))
        lefts, rights = (each.to_numpy() for each in space.fetch(pairs.render(space.sql)).columns)
        return lefts, rights

    def _union(self, node: Union, frames: Sequence[Frame], wanted: set[str]) -> Frame:
        simulation = self._calculator.simulation

        def present() -> Flags:
            wide = 2 * simulation.batch
            return np.vstack([np.broadcast_to(f.presence(), (len(f), wide)) for f in frames])

        chosen = any(frame.present for frame in frames)
        union = Frame(
            np.concatenate([f.shown for f in frames]), present=cache(present) if chosen else None
        )
        for name in wanted.intersection(node.outputs):
            parts = list(map(self._calculator.column, frames, node.outputs[name]))
            values = _of_one_type([each for each, _ in parts])
            noisy = any(error for _, error in parts) and stacked(
                [error or simulation.exact(floats(each)) for each, error in parts]
            )
            union = union.with_column(name, pa.concat_arrays(values), noisy or None)
        return union

    def _numbered(self, frame: Frame, keys: Sequence[Expr]) -> tuple[Places, Places]:
        """Each row's group, in the order that they first appear, and each group's first row."""
        codes = np.zeros((len(keys) or 1, len(frame)), np.intp)
        for at, key in enumerate(keys):
            codes[at] = frame.values[str(key.value)].dictionary_encode("encode").indices
        _, firsts, numbers = np.unique(codes, axis=1, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[numbers], np.sort(firsts)

    def _draws(self, frame: Frame, step: Step, *place: Any) -> Draws:
        return self._calculator.draws(frame, step, frame.presence(), *place)

    def _with_result(
        self, frame: Frame, name: str, values: pa.Array, draws: Callable[[], Draws]
    ) -> Frame:
        if values.type != pa.float64():
            return frame.with_column(name, values)
        return frame.with_column(
            name, values, self._calculator.simulation.noisy(draws, floats(values))
        )

    def _columns(self, frame: Frame, exprs: Sequence[Expr]) -> tuple[Frame, tuple[Expr, ...]]:
        """The expressions as columns, so that each brings its draws with it."""
        columns = []
        for expr in exprs:
            if expr.op not in {"column", "literal"}:
                frame, expr = self._calculator.added(
                    frame, expr, *self._calculator.column(frame, expr)
                )
            columns.append(expr)
        return frame, tuple(columns)

    def _orderings(
        self, frame: Frame, order: Sequence[Ordering]
    ) -> tuple[Frame, tuple[Ordering, ...]]:
        frame, exprs = self._columns(frame, [each.expr for each in order])
        return frame, tuple(replace(by, expr=e) for by, e in zip(order, exprs, strict=True))

    def _call(self, frame: Frame, call: Call) -> tuple[Frame, Call]:
        frame, args = self._columns(frame, call.args)
        frame, order = self._orderings(frame, call.order)
        return frame, replace(call, args=args, order=order)


def _window(
    partition: tuple[Expr, ...], order: tuple[Ordering, ...], call: Call, rows: Relation
) -> Relation:
    return Window(rows, (PERSON, *partition), order, {RESULT: call})


def _flags(values: pa.Array) -> Flags:
    return np.asarray(values.fill_null(False).to_numpy(zero_copy_only=False))


def _zero_for_null(draws: Callable[[], Draws]) -> Draws:
    return np.ma.masked_array(draws().filled(0))


def _of_one_type(parts: Sequence[pa.Array]) -> list[pa.Array]:
    """Whole numbers stay so beside NULL."""
    types = {each.type for each in parts if each.null_count < len(each)} or {parts[0].type}
    shared = pa.float64() if pa.float64() in types else min(types, key=str)
    return [each.cast(shared, safe=False) for each in parts]
