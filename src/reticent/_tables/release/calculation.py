"""Expressions, aggregates and windows over released rows, by the SQL that serves private ones.

Each draw stands in for a person, so that its rows are grouped and ordered apart from the others'.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._tables.engines.duckdb.workspace import DuckSpace
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.relations import Compiler
from reticent._tables.engines.sql_tree import RawQuery
from reticent._tables.estimate.draws import Draws, Ends, Noisy, Simulation, as_divisor
from reticent._tables.relation.expressions import Expr
from reticent._tables.relation.facts import ENDS, PERSON, PERSON_ID, Facts, Kind
from reticent._tables.relation.nodes import Map, Relation, Scan
from reticent._tables.release.frames import Flags, Frame, Places, floats

ROW = Expr("column", "number", value="\0row")
"""A row's place in its frame. Its name sorts first, so it is what breaks ties."""
RESULT = "the result\0"

Step = Callable[[Relation], Relation]
"""From a frame's rows to rows that have RESULT."""

_POINTS = np.linspace(0, 1, 5)  # of each half of an interval, at which a function of it is tried


class Calculator:
    def __init__(self, db: Callable[[], duckdb.DuckDBPyConnection], simulation: Simulation) -> None:
        self.db, self.simulation, self._made = db, simulation, 0

    def column(self, frame: Frame, expr: Expr) -> tuple[pa.Array, Noisy | None]:
        """The expression in every row. Only a number carries its error on."""
        frame, expr = self.without_ends(frame, expr)
        if expr.op == "column":
            return frame.values[str(expr.value)], frame.noisy.get(str(expr.value))
        values = self.values(frame, _adding(expr))
        sources = frame.noisy.keys() & set(expr.columns())
        if expr.type != "number" or not sources:
            return values, None
        noisy = self.simulation.noisy(lambda: self.draws_of(frame, expr), floats(values))
        if len(sources) == 1 and not any(_divisors(expr, frame)):
            noisy = replace(noisy, ends=cache(lambda: self._image(frame, expr, *sources)))
        return values, noisy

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
        name = f"\0step {self._made}"
        return frame.with_column(name, values, noisy), replace(
            like, op="column", args=(), value=name
        )

    def values(
        self, frame: Frame, step: Step, among: Flags | None = None, by: Expr = ROW, size: int = 0
    ) -> pa.Array:
        """RESULT, of the rows `among` these, at the place that `by` gives. Elsewhere it is NULL."""
        present = np.ones(len(frame), bool) if among is None else among
        _, places, found = self._run(frame, step, present[:, None], {}, by)
        order = np.full(size if by != ROW else len(frame), -1)
        order[places] = np.arange(len(places))
        return found.take(pa.array(order, mask=order < 0))

    def draws(
        self, frame: Frame, step: Step, among: Flags | None = None, by: Expr = ROW, size: int = 0
    ) -> Draws:
        """The same, in every draw."""
        shape = len(frame), 2 * self.simulation.batch
        present = np.broadcast_to(True if among is None else among, shape)
        varying = {name: each.draws for name, each in frame.noisy.items()}
        return _scattered(*self._run(frame, step, present, varying, by), size or shape[0], shape[1])

    def draws_of(self, frame: Frame, expr: Expr) -> Draws:
        def guarded(each: Expr) -> Expr:
            nonlocal frame
            each = replace(each, args=tuple(map(guarded, each.args)))
            if each not in _divisors(each, frame):
                return each
            values, noisy = self.column(frame, each.args[1])
            assert noisy is not None
            draws = as_divisor(noisy.draws(), floats(values))
            frame, divisor = self.added(
                frame, each.args[1], values, replace(noisy, draws=lambda: draws)
            )
            return replace(each, args=(each.args[0], divisor))

        step = _adding(guarded(expr))
        return self.draws(frame, step)

    def _image(self, frame: Frame, expr: Expr, source: str) -> Ends:
        """What an expression of one noisy number makes of its interval."""
        middle, ends = floats(frame.values[source])[:, None], frame.noisy[source].ends()
        with np.errstate(invalid="ignore"):
            halves = [middle + _POINTS[1:] * (end[:, None] - middle) for end in ends]
        tried = np.ma.masked_array(points := np.hstack([middle, *halves]), np.isnan(points))
        found = self._run(
            frame, _adding(expr), np.ones(tried.shape, bool), {source: lambda: tried}, ROW
        )
        image = _scattered(*found, *tried.shape)
        unknown = np.isnan(image.filled(0)).any(axis=1)
        low, high = (each.filled(np.nan) for each in (image.min(axis=1), image.max(axis=1)))
        return np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high)

    def _run(
        self,
        frame: Frame,
        step: Step,
        present: Flags,
        varying: Mapping[str, Callable[[], Draws]],
        by: Expr,
    ) -> tuple[Places, Places, pa.Array]:
        """For each row of the step: its draw, its place and RESULT."""
        names, person = [str(ROW.value), *frame.values], str(PERSON.value)
        owners = {person: frozenset([PERSON_ID])}
        facts = Facts(
            Kind.PER_PERSON, frozenset([person, *names]), np.inf, owners, frozenset(owners)
        )
        relation, wanted = (
            step(Scan("frame", {n: n for n in names}, facts)),
            {RESULT, str(by.value)},
        )
        *_, (_, used) = relation.walk(wanted)
        rows, draws = np.nonzero(present)
        aliases = {name: f"c{at}" for at, name in enumerate(names) if name in used}
        columns = {"person": pa.array(draws.astype(np.int32))}
        for name, alias in aliases.items():
            if name in varying:
                cells = varying[name]()[present]
                columns[alias] = pa.array(cells.data, mask=np.ma.getmaskarray(cells))
            else:
                columns[alias] = (
                    pa.array(rows) if name == ROW.value else for_sql(frame.values[name]).take(rows)
                )
        space = DuckSpace(self.db())
        table = RawQuery(f"FROM {space.register('released', pa.table(columns))}")
        compiler = Compiler(space, Inputs({"frame": table}, {"frame": aliases}, True), "")
        compiler.value(by)
        found = space.fetch(compiler.rows(relation, wanted).render(space.sql))
        places = found[compiler.names[str(by.value)]].to_numpy().astype(np.intp)
        return found["person"].to_numpy(), places, found[compiler.names[RESULT]].combine_chunks()


def for_sql(values: pa.Array) -> pa.Array:
    """Every number of an expression is a float."""
    return values.cast(pa.float64(), safe=False) if values.type == pa.int64() else values


def _adding(expr: Expr) -> Step:
    return lambda rows: Map(rows, {RESULT: expr})


def _divisors(expr: Expr, frame: Frame) -> list[Expr]:
    """The divisions in it by a noisy number."""
    noisy = expr.op == "/" and not frame.noisy.keys().isdisjoint(expr.args[1].columns())
    return [*[expr] * noisy, *(each for arg in expr.args for each in _divisors(arg, frame))]


def _scattered(
    draws: NDArray[np.intp], places: Places, found: pa.Array, rows: int, columns: int
) -> Draws:
    values, null = np.zeros((rows, columns)), np.ones((rows, columns), bool)
    values[places, draws] = floats(found)
    null[places, draws] = found.is_null().to_numpy(zero_copy_only=False)
    return np.ma.masked_array(values, null)
