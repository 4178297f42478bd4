"""Expressions, aggregates and windows over released rows, by the SQL that serves private ones.

Each draw stands in for a person, so that its rows are grouped and ordered apart from the others'.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import RawQuery
from reticent._tables.estimate.draws import Draws, Ends, Noisy, Simulation, as_divisor, reaching
from reticent._tables.relation.expressions import Expr, constant
from reticent._tables.relation.facts import ENDS, PERSON, PERSON_ID, Facts, Kind
from reticent._tables.relation.nodes import Map, Relation, Scan
from reticent._tables.release.results.frames import Flags, Frame, Places, floats

ROW = Expr("column", "number", value="\0row")
"""A row's place in its frame. Its name sorts first, so it is what breaks ties."""
RESULT = "the result\0"

Step = Callable[[Relation], Relation]
"""From a frame's rows to rows that have RESULT."""

_POINTS = np.linspace(0, 1, 5)[1:]  # of each half of an interval, where a function of it is tried
_ZERO = constant(0.0)


class Target(NamedTuple):
    """Where a step's results go: each to the place that a column gives, of `size` in all."""

    column: Expr
    size: int


class _Found(NamedTuple):
    draws: Places
    places: Places
    results: pa.Array

    def scattered(self, rows: int, columns: int) -> Draws:
        values, null = np.zeros((rows, columns)), np.ones((rows, columns), bool)
        values[self.places, self.draws] = floats(self.results)
        null[self.places, self.draws] = self.results.is_null().to_numpy(zero_copy_only=False)
        return np.ma.masked_array(values, null)


class Calculator:
    def __init__(self, db: Callable[[], duckdb.DuckDBPyConnection], simulation: Simulation) -> None:
        self.db, self.simulation, self._made = db, simulation, 0

    def column(self, frame: Frame, expr: Expr) -> tuple[pa.Array, Noisy | None]:
        """The expression in every row. A number or a condition carries its error on."""
        frame, expr = self.without_ends(frame, expr)
        if expr.op == "column":
            return frame.values[str(expr.value)], frame.noisy.get(str(expr.value))
        values = self.values(frame, _adding(expr))
        sources = frame.noisy.keys() & set(expr.columns())
        if expr.type not in {"number", "boolean"} or not sources:
            return values, None
        noisy = self.simulation.noisy(partial(self._draws_of, frame, expr), floats(values))
        if len(sources) == 1 and is_smooth(expr, partial(_is_noisy, frame)):
            noisy = replace(noisy, ends=cache(partial(self._image, frame, expr, *sources)))
        return values, noisy

    def stored(self, frame: Frame, expr: Expr) -> tuple[Frame, Expr]:
        """As a column, where that lets it bring its draws to an aggregate or a window."""
        if expr.op in {"column", "literal"} or expr.type not in {"number", "boolean"}:
            return self.without_ends(frame, expr)
        return self.added(frame, expr, *self.column(frame, expr))

    def without_ends(self, frame: Frame, expr: Expr) -> tuple[Frame, Expr]:
        """With a column in place of each end of an interval."""
        if expr.op in ENDS:
            values, noisy = self.column(frame, expr.args[0])
            end = noisy.ends()[ENDS.index(expr.op)] if noisy else floats(values)
            return self.added(frame, expr, pa.array(end, mask=np.isnan(end)))
        args = []
        for arg in expr.args:
            frame, plain = self.without_ends(frame, arg)
            args.append(plain)
        return frame, replace(expr, args=tuple(args))

    def added(
        self, frame: Frame, like: Expr, values: pa.Array, noisy: Noisy | None = None
    ) -> tuple[Frame, Expr]:
        self._made += 1
        column = replace(like, op="column", args=(), value=f"\0step {self._made}")
        return frame.with_column(str(column.value), values, noisy), column

    def values(
        self, frame: Frame, step: Step, among: Flags | None = None, to: Target | None = None
    ) -> pa.Array:
        """RESULT, of the rows `among` these. It is NULL in a place that none of them goes to."""
        to = to or Target(ROW, len(frame))
        present = np.ones(len(frame), bool) if among is None else among
        found, order = self._run(frame, step, present[:, None], {}, to), np.full(to.size, -1)
        order[found.places] = np.arange(len(found.places))
        return found.results.take(pa.array(order, mask=order < 0))

    def draws(
        self, frame: Frame, step: Step, among: Flags | None = None, to: Target | None = None
    ) -> Draws:
        """The same, in every draw."""
        to, count = to or Target(ROW, len(frame)), 2 * self.simulation.batch
        present = np.broadcast_to(True if among is None else among, (len(frame), count))
        varying = {name: each.draws for name, each in frame.noisy.items()}
        return self._run(frame, step, present, varying, to).scattered(to.size, count)

    def _draws_of(self, frame: Frame, expr: Expr) -> Draws:
        frame, expr = self._at_turning_points(frame, expr)
        return self.draws(frame, _adding(expr))

    def _at_turning_points(self, frame: Frame, expr: Expr) -> tuple[Frame, Expr]:
        """With draws that land on the one value where an operator turns, if that is plausible."""
        args = []
        for arg in expr.args:
            frame, turned = self._at_turning_points(frame, arg)
            args.append(turned)
        expr = replace(expr, args=tuple(args))
        if (turn := _turning_point(expr, partial(_is_noisy, frame))) is None:
            return frame, expr
        (values, noisy), (point, error) = (self.column(frame, each) for each in turn)
        assert noisy is not None
        if expr.op == "/":
            draws = as_divisor(noisy.draws(), floats(values))
        else:
            draws = reaching(noisy.draws(), (error or self.simulation.exact(floats(point))).draws())
        frame, column = self.added(frame, turn[0], values, replace(noisy, draws=lambda: draws))
        first = 1 if expr.op == "/" else 0
        args[first:] = (column if each == turn[0] else each for each in args[first:])
        return frame, replace(expr, args=tuple(args))

    def _image(self, frame: Frame, expr: Expr, source: str) -> Ends:
        """What an expression of one noisy number makes of its interval."""
        middle, ends = floats(frame.values[source])[:, None], frame.noisy[source].ends()
        with np.errstate(invalid="ignore"):
            points = np.hstack([middle, *(middle + _POINTS * (e[:, None] - middle) for e in ends)])
        tried = {source: lambda: np.ma.masked_array(points, np.isnan(points))}
        everywhere, to = np.ones(points.shape, bool), Target(ROW, len(frame))
        image = self._run(frame, _adding(expr), everywhere, tried, to).scattered(*points.shape)
        unknown = np.isnan(image.filled(0)).any(axis=1)
        low, high = (each.filled(np.nan) for each in (image.min(axis=1), image.max(axis=1)))
        return np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high)

    def _run(
        self,
        frame: Frame,
        step: Step,
        present: Flags,
        varying: Mapping[str, Callable[[], Draws]],
        to: Target,
    ) -> _Found:
        relation, wanted = step(_scan(frame)), {RESULT, str(to.column.value)}
        *_, (_, used) = relation.walk(wanted)
        rows, draws = np.nonzero(present)

        def cells(name: str) -> pa.Array:
            if name == ROW.value:
                return pa.array(rows)
            if name not in varying:
                return for_sql(frame.values[name]).take(rows)
            drawn = varying[name]()[present]
            numbers = pa.array(drawn.data, mask=np.ma.getmaskarray(drawn))
            return numbers.cast(for_sql(frame.values[name]).type)

        aliases = {name: f"c{at}" for at, name in enumerate(sorted(used - {PERSON.value}))}
        table = pa.table({"person": draws} | {alias: cells(n) for n, alias in aliases.items()})
        space = DuckSpace(self.db())
        source = RawQuery(f"FROM {space.register('released', table)}")
        compiler = Compiler(space, Inputs({"frame": source}, {"frame": aliases}, True), "")
        compiler.value(to.column)
        found = space.fetch(compiler.rows(relation, wanted).render(space.sql))
        places, results = (found[compiler.names[str(n)]] for n in (to.column.value, RESULT))
        return _Found(
            found["person"].to_numpy(), places.to_numpy().astype(np.intp), results.combine_chunks()
        )


def is_smooth(expr: Expr, is_noisy: Callable[[Expr], bool]) -> bool:
    """Whether it has no turning point that noise could straddle."""
    return not _turning_point(expr, is_noisy) and all(is_smooth(e, is_noisy) for e in expr.args)


def _turning_point(expr: Expr, is_noisy: Callable[[Expr], bool]) -> tuple[Expr, Expr] | None:
    """A noisy operand, and the value of it at which the result is unlike that on either side."""
    if len(expr.args) not in {1, 2} or expr.args[0].type != "number":
        return None
    first, last = expr.args[0], expr.args[-1]
    if expr.op in {"=", "<>", "is_not_distinct"}:
        turns = [(first, last), (last, first)]
    elif expr.op in {"abs", "power"} or (expr.op == "*" and first == last):
        turns = [(first, _ZERO)]
    else:
        turns = [(last, _ZERO)] if expr.op == "/" else []
    return next((turn for turn in turns if is_noisy(turn[0])), None)


def for_sql(values: pa.Array) -> pa.Array:
    """Every number of an expression is a float."""
    return values.cast(pa.float64(), safe=False) if values.type == pa.int64() else values


def _is_noisy(frame: Frame, expr: Expr) -> bool:
    return not frame.noisy.keys().isdisjoint(expr.columns())


def _adding(expr: Expr) -> Step:
    return lambda rows: Map(rows, {RESULT: expr})


def _scan(frame: Frame) -> Scan:
    names, owners = [str(ROW.value), *frame.values], {str(PERSON.value): frozenset([PERSON_ID])}
    columns = frozenset([*owners, *names])
    facts = Facts(Kind.PER_PERSON, columns, owners=owners, never_null=frozenset(owners))
    return Scan("frame", dict(zip(names, names, strict=True)), facts)
