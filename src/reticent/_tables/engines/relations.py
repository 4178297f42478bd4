"""A relation that is per person, or public, as SQL.

Guarantees that each row has a `person`, and comes from that person's rows and public rows alone,
whatever the relation says: every join, group and window of such rows is by the person too. Sums
are exact and ties are broken by the rows' values, so nobody else has any effect on those rows.
"""

from collections.abc import Iterable, Sequence

from reticent._tables.engines import calls, sql_tree
from reticent._tables.engines.crowding import FEW, Side, thinned
from reticent._tables.engines.inputs import Inputs
from reticent._tables.engines.rendering import render
from reticent._tables.engines.sql_tree import (
    ALL,
    Alias,
    Query,
    Select,
    Term,
    UnionAll,
    all_of,
    call,
    case,
    column,
    raw,
)
from reticent._tables.engines.workspace import Workspace
from reticent._tables.relation.calls import Call
from reticent._tables.relation.expressions import Expr, Type
from reticent._tables.relation.facts import PERSON, Kind
from reticent._tables.relation.nodes import (
    Filter,
    Join,
    Map,
    Reduce,
    Relation,
    Scan,
    Sort,
    Union,
    Window,
)

_ONE = raw("1").named("one")  # so that a SELECT always has a column
_HOW = {"inner": "INNER", "left": "LEFT", "semi": "SEMI", "anti": "ANTI"}


class _Names(dict[str, str]):
    """Ours, so that none is the user's."""

    def __missing__(self, key: str) -> str:
        return self.setdefault(key, f"n{len(self)}")


class Compiler:
    def __init__(self, space: Workspace, inputs: Inputs, tag: str) -> None:
        self._space, self._inputs, self._tag, self._made = space, inputs, tag, 0
        self.names = _Names({str(PERSON.value): "TRUE"})
        self._types: dict[str, Type] = {}

    def value(self, expr: Expr) -> Term:
        self._note_types(expr)
        return raw(render(expr, self.names, self._space.sql))

    def rows(self, relation: Relation, wanted: set[str]) -> Query:
        """With a column for each of `wanted`, and `person` if the rows have one."""
        needs = relation.needs(wanted)
        match relation:
            case Scan():
                return self.scan(relation, wanted)
            case Join():
                return self._join(relation, wanted)
            case Union():
                return self._union(relation, wanted)
            case Reduce():
                return self._reduce(relation, wanted)
            case Window():
                return self._window(relation, wanted)
            case Sort():
                return self._sort(relation, wanted)
            case Filter():
                test = self.value(relation.condition)
                return Select(self._kept(relation, wanted), self.rows(*needs[0]), test)
            case Map():
                added = {n: self.value(e) for n, e in relation.added.items() if n in wanted}
                return Select(self._kept(relation, wanted, added), self.rows(*needs[0]))
        raise AssertionError("released rows do not go to an engine")

    def scan(self, scan: Scan, wanted: set[str], *more: Term) -> Query:
        columns = [*self._kept(scan, wanted, self._read(scan, wanted)), *more]
        anyone = column("person").not_null() if self._has_person(scan) else None
        return Select(columns, self._inputs.tables[scan.table], anyone)

    def _join(self, join: Join, wanted: set[str]) -> Query:
        both = join.left.kind is join.right.kind is Kind.PER_PERSON
        self._note_types(*join.on)
        tests = [self.value(each) for each in join.on if not (both and _is_implied(join, each))]
        sides = [self.rows(*each) for each in join.needs(wanted)]
        if _multiplies(join):
            below = (node for side in (join.left, join.right) for node, _ in side.walk(set()))
            few = 1 if any(map(_multiplies, below)) else FEW  # or joins would compound a few
            sides = self._thinned(join, wanted, sides, few) if min(join.matches) > few else sides
        left, right = (Alias(rows, self._fresh("side")) for rows in sides)
        person = column("person", left.name)
        on = all_of(*[person.equals(column("person", right.name))] * both, *tests)
        if join.how != "mark":
            joined = sql_tree.Join(left, right, on, _HOW[join.how])  # type: ignore[arg-type]
            return Select(self._kept(join, wanted, person=person), joined)
        mark = Term(lambda _, query: f"EXISTS ({query})", Select([_ONE], right, on))
        return Select(self._kept(join, wanted, {str(join.mark): mark}, person), left)

    def _read(self, scan: Scan, wanted: set[str]) -> dict[str, Term]:
        """An undeclared person column is just TRUE, as a row has one person."""
        read = self._inputs.aliases[scan.table]
        return {n: raw(read.get(own, "TRUE")) for n, own in scan.reads.items() if n in wanted}

    def _thinned(
        self, join: Join, wanted: set[str], rows: Sequence[Query], few: int
    ) -> list[Query]:
        pairs = [pair for pair in join.equalities if not join.is_on_people(*pair)]
        left, right = (
            Side(
                each if _is_quick(relation) else Select([ALL], self._stored(each)),
                [calls.canonical(pair[at], self.value) for pair in pairs],
                self._kept(relation, needed, self._canonical_values(needed)),
                self._ties(needed),
            )
            for at, (each, (relation, needed)) in enumerate(
                zip(rows, join.needs(wanted), strict=True)
            )
        )
        return thinned(left, right, few, self._stored)

    def _union(self, union: Union, wanted: set[str]) -> Query:
        parts = []
        for at, (relation, needed) in enumerate(union.needs(wanted)):
            values = {n: self.value(each[at]) for n, each in union.outputs.items() if n in wanted}
            parts.append(Select(self._kept(union, wanted, values), self.rows(relation, needed)))
        return UnionAll(parts)

    def _reduce(self, reduce: Reduce, wanted: set[str]) -> Query:
        asked = {name: each for name, each in reduce.calls.items() if name in wanted}
        keys = {str(k.value): calls.canonical(k, self.value) for k in reduce.keys if k != PERSON}
        by = [*self._person(reduce), *keys.values()]
        values, places = dict(keys), []
        for name, each in asked.items():
            if each.function != "first":
                values[name] = calls.aggregate(each, self.value)
                continue
            place, among = self._fresh("place"), self.value(each.args[1])
            order = [calls.ordered(ordering, self.value) for ordering in each.order]
            order.append(calls.tie_breaker(each.args[0], self.value))
            places.append(call("row_number").over([*by, among], order).named(place))
            chosen = all_of(among, column(place).equals(1))
            values[name] = call("max", case((chosen, calls.canonical(each.args[0], self.value))))
        rows = self.rows(*reduce.needs(wanted)[0])
        columns = self._kept(reduce, wanted, values)
        columns += [] if by else [call("count", ALL).named("counted")]  # which makes it one row
        return Select(columns, Select([ALL, *places], rows) if places else rows, group_by=by)

    def _window(self, window: Window, wanted: set[str]) -> Query:
        ((below, needed),) = window.needs(wanted)
        asked = {name: each for name, each in window.calls.items() if name in wanted}
        order = [calls.ordered(each, self.value) for each in window.order]
        by = [*self._person(window), *(self.value(e) for e in window.partition if e != PERSON)]
        for each in asked.values():
            self._note_types(*each.operands)
        rows, ties = self.rows(below, needed), self._ties(needed)
        values = {n: calls.windowed(each, self.value, by, order, ties) for n, each in asked.items()}
        return Select(self._kept(window, wanted, values), self._canonical(below, needed, rows))

    def _sort(self, sort: Sort, wanted: set[str]) -> Query:
        ((below, needed),) = sort.needs(wanted)
        order = [calls.ordered(each, self.value) for each in sort.order]
        place = calls.windowed(Call("row_number"), self.value, [], order, self._ties(needed))
        tests = [column("place") > sort.offset]
        if sort.limit is not None:
            tests.append(column("place") <= sort.offset + sort.limit)
        rows = Select([ALL, place.named("place")], self.rows(below, needed))
        return Select(self._kept(sort, wanted), rows, all_of(*tests))

    def _canonical(self, relation: Relation, wanted: set[str], rows: Query) -> Query:
        return Select(self._kept(relation, wanted, self._canonical_values(wanted)), rows)

    def _canonical_values(self, wanted: set[str]) -> dict[str, Term]:
        return {str(e.value): calls.canonical(e, self.value) for e in self._typed(wanted)}

    def _ties(self, wanted: set[str]) -> list[Term]:
        return [calls.tie_breaker(each, self.value) for each in self._typed(wanted)]

    def _typed(self, wanted: set[str]) -> list[Expr]:
        return [Expr("column", self._types[name], value=name) for name in _in_order(wanted)]

    def _note_types(self, *exprs: Expr) -> None:
        """A column is wanted only once an expression above it has been seen."""
        for expr in exprs:
            if expr.op == "column":
                self._types[str(expr.value)] = expr.type
            self._note_types(*expr.args)

    def _kept(
        self,
        relation: Relation,
        wanted: set[str],
        values: dict[str, Term] | None = None,
        person: Term | None = None,
    ) -> list[Term]:
        whose = self._person(relation)
        columns = [(each if person is None else person).named("person") for each in whose]
        for name in _in_order(wanted):
            alias = self.names[name]
            columns.append((values or {}).get(name, column(alias)).named(alias))
        return columns or [_ONE]

    def _person(self, relation: Relation) -> list[Term]:
        return [column("person")] if self._has_person(relation) else []

    def _has_person(self, relation: Relation) -> bool:
        return relation.kind is Kind.PER_PERSON and self._inputs.identified

    def _stored(self, rows: Query) -> str:
        name = self._fresh(f"run{self._tag}_rows")
        return self._space.stage(name, rows.render(self._space.sql), stored=True)

    def _fresh(self, name: str) -> str:
        self._made += 1
        return f"{name}{self._made}"


def _in_order(wanted: Iterable[str]) -> list[str]:
    return sorted(name for name in wanted if name != PERSON.value)


def _is_implied(join: Join, test: Expr) -> bool:
    """Whether it only says that both rows are one person's."""
    facts = join.left.facts, join.right.facts
    return test.op == "=" and any(
        join.is_on_people(*pair) and all(map(lambda f, e: f.is_never_null(e), facts, pair))
        for pair in (test.args, test.args[::-1])
    )


def _multiplies(node: Relation) -> bool:
    """Whether it can pair many of a person's rows with many others."""
    if not isinstance(node, Join) or node.how not in {"inner", "left"}:
        return False
    return node.left.kind is node.right.kind is Kind.PER_PERSON and min(node.matches) > 1


def _is_quick(relation: Relation) -> bool:
    """Whether working it out again costs less than storing it."""
    while isinstance(relation, Filter | Map):
        relation = relation.input
    return isinstance(relation, Scan)
