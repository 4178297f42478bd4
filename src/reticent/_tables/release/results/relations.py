"""The released part of a statement's relation, worked out node by node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import RawQuery
from reticent._tables.relation.expressions import TRUE, Expr
from reticent._tables.relation.facts import Kind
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
from reticent._tables.release.results.aggregating import in_order, reduced, windowed
from reticent._tables.release.results.calculation import Calculator
from reticent._tables.release.results.combining import joined, united
from reticent._tables.release.results.frames import Flags, Frame
from reticent._tables.release.results.groups import Groups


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
        calculator, frames = self._calculator, [self.frame(*e) for e in relation.needs(wanted)]
        match relation:
            case Measured():
                return self._groups(relation, wanted)
            case Filter():
                return self._filtered(relation.condition, frames[0])
            case Map():
                return self._mapped(relation, frames[0], wanted)
            case Join():
                return joined(calculator, relation, *frames)
            case Union():
                return united(calculator, relation, frames, wanted)
            case Reduce():
                return reduced(calculator, relation, frames[0], wanted)
            case Window():
                return windowed(calculator, relation, frames[0], wanted)
            case Sort():
                return in_order(calculator, relation, frames[0])
        raise AssertionError("a table is never released")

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

    def _mapped(self, node: Map, frame: Frame, wanted: set[str]) -> Frame:
        for name in wanted.intersection(node.added):
            frame = frame.with_column(name, *self._calculator.column(frame, node.added[name]))
        return frame

    def _filtered(self, test: Expr, frame: Frame) -> Frame:
        values, noisy = self._calculator.column(frame := frame.in_part(), test)
        if noisy is None:
            return frame.take(np.flatnonzero(_flags(values)))

        def present() -> Flags:
            passes: Flags = noisy.draws().filled(0) == 1
            return frame.presence() & passes

        return replace(frame, shown=frame.shown & _flags(values), present=cache(present))


def _flags(values: pa.Array) -> Flags:
    return np.asarray(values.fill_null(False).to_numpy(zero_copy_only=False))
