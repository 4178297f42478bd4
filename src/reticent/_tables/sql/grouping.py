"""GROUP BY. It is a measurement, unless each group is one person's, or the rows are not private."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.expressions import Expr, apply, constant
from reticent._tables.relation.facts import PERSON, Kind
from reticent._tables.relation.nodes import Reduce, Relation, Union
from reticent._tables.sql.aggregates import read_aggregate
from reticent._tables.sql.catalog import Catalog, Table, match
from reticent._tables.sql.exact import Exact
from reticent._tables.sql.measuring import Measuring
from reticent._tables.sql.numerics import as_integer, number, operate
from reticent._tables.sql.scope import Scope
from reticent._tables.sql.syntax import (
    aggregates_in,
    is_aggregate,
    is_grouping,
    is_name,
    is_plain,
    position,
    unbracketed,
)
from reticent._tables.sql.translate import Node, only, translate, written

_MOST_SETS = 64
Sets = list[tuple[Expr, ...]]


class Groups:
    """A `Stage`: the rows after GROUP BY."""

    def __init__(self, select: Node, scope: Scope, aggregates: Sequence[Node]) -> None:
        self._scope, self._catalog = scope, scope.catalog
        self._written: dict[Expr, str] = {}
        self._with_subquery: dict[Node, Expr] = {}  # reading one again would add it again
        sets = self._sets(select)
        self.padded = bool(scope.correlated) and () in sets
        if self.padded and len(sets) > 1:
            raise QueryError(
                "A subquery that uses the query around it cannot have subtotals. Write a JOIN."
            )
        if len(sets) > 1 and not all(any(key.columns()) for key in self._written):
            raise QueryError("Subtotals cannot be by a constant. Take it out of GROUP BY.")
        inner = self._correlated_keys()
        sets = [(*each, *inner) for each in sets]
        columns = self._catalog.columns
        # A subquery in an aggregate adds to the rows, so all are read before they are reduced.
        values = {id(node): scope.row(node) for each in aggregates for node in _subqueries(each)}

        def row(node: Node) -> Expr:
            return translate(node, lambda n: values.get(id(n)) or scope.resolve(n), columns)

        facts = scope.relation.facts
        per_person = [facts.identifies(each) for each in sets]
        self.measured = facts.kind is Kind.PER_PERSON and not all(per_person)
        if self.measured and (scope.correlated or any(per_person)):
            raise QueryError(_MIXING if scope.correlated else _PARTLY_BY_PERSON)
        if facts.kind is Kind.RELEASED and any(map(facts.is_noisy, self._written)):
            raise QueryError("Grouping by a noisy number is not supported. Group by its keys.")
        reducer: Measuring | Exact = (
            Measuring(self._catalog, scope.relation, self._written)
            if self.measured
            else Exact(self._catalog, facts, padded=self.padded)
        )
        self.aggregates = {
            id(node): read_aggregate(node, row, reducer, measured=self.measured)
            for node in aggregates
        }
        self.keys: dict[Expr, Expr] = {}
        self.subtotals: dict[Expr, Expr] = {}
        """For each key's column under ROLLUP: 1 in the rows that add up over it, or else 0."""
        self.relation = self._reduced(select, reducer, sets)
        self.correlated = [self._over_keys(each) for each in scope.correlated]

    def resolve(self, node: Node) -> Expr | None:
        if is_aggregate(node):
            return self.aggregates[id(node)]
        if is_grouping(node):
            return self._grouping(node)
        if (key := self.column(node)) or not isinstance(node, exp.Column):
            return key
        self._scope.row(node)  # which may have a more exact complaint
        raise QueryError(
            f"{written(node)} by itself would publish rows. Put it in GROUP BY, or inside "
            "COUNT, SUM or AVG."
        )

    def column(self, node: Node) -> Expr | None:
        """The key that the node is, if it is one."""
        if self._with_subquery and (key := self._with_subquery.get(unbracketed(node))):
            return self.keys[key]
        if node.find(exp.Column) and is_plain(node):
            with suppress(QueryError):  # then it is no key, and its operands are tried in turn
                return self.keys.get(self._scope.row(node))
        return None

    def _grouping(self, node: Node) -> Expr:
        bits = number("0")
        for each in node.expressions:
            if (key := self.column(each)) is None:
                raise QueryError(f"{written(node)} needs expressions of GROUP BY.")
            bit = self.subtotals.get(key, number("0"))
            bits = operate("+", operate("*", bits, number("2")), bit)
        return bits

    # What to group by

    def _sets(self, select: Node) -> Sets:
        if (clause := select.args.get("group")) is None:
            return [()]
        only(clause, {"expressions", "all", "rollup", "cube", "grouping_sets"})
        items = [item.unalias() for item in select.expressions]
        aliases = {item.alias: item.this for item in select.expressions if item.alias}

        def key(node: Node) -> Expr:
            if not node.find(exp.Column, exp.AggFunc):
                node = items[position(node, len(items), "GROUP BY")]
            elif is_name(node) and not self._scope.has_column(node):
                node = aliases.get(match(node.name, aliases), node)
            return self._key(node)

        def sets(node: Node) -> Sets:
            node = unbracketed(node)
            if not isinstance(node, exp.Tuple | exp.Rollup | exp.Cube | exp.GroupingSets):
                return [(key(node),)]
            parts = [sets(each) for each in node.expressions]
            if isinstance(node, exp.GroupingSets):
                return _few([each for part in parts for each in part])
            if isinstance(node, exp.Rollup):
                return _few([_crossed(parts[:n])[0] for n in range(len(parts), -1, -1)])
            return _crossed(
                [[*part, ()] for part in parts] if isinstance(node, exp.Cube) else parts
            )

        nodes = list(clause.iter_expressions())
        if clause.args.get("all") is False:
            raise QueryError("GROUP BY DISTINCT is not supported. List the GROUPING SETS.")
        if clause.args.get("all") and not nodes:
            return [tuple(self._key(n) for n in items if _is_key(n))]
        if any(isinstance(n, exp.Rollup | exp.Cube) and not n.expressions for n in nodes):
            raise QueryError("WITH ROLLUP is not supported. Write GROUP BY ROLLUP (a, b).")
        return _crossed(list(map(sets, nodes)))

    def _key(self, node: Node) -> Expr:
        node = unbracketed(node)
        expr = self._with_subquery.get(node) or self._scope.row(node)
        self._written.setdefault(expr, written(node))
        if node.find(exp.Query):
            self._with_subquery[node] = expr
        return expr

    def _correlated_keys(self) -> list[Expr]:
        """An aggregate for each outer row is one for each value that the row is matched on."""
        facts, keys = self._scope.relation.facts, []
        for test in self._scope.correlated:
            own = [each for each in test.args if facts.columns.intersection(_named(each))]
            if test.op != "=" or len(own) > 1 or not all(map(facts.has, own)):
                raise QueryError(
                    "A subquery with an aggregate can be matched to the query around it only by "
                    "equalities. Use a window, or a JOIN and then GROUP BY."
                )
            keys += own
        self._written |= dict.fromkeys(keys, "the subquery's match")
        return keys

    def _over_keys(self, test: Expr) -> Expr:
        return replace(test, args=tuple(self.keys.get(each, each) for each in test.args))

    # The groups

    def _reduced(self, select: Node, reducer: Measuring | Exact, sets: Sets) -> Relation:
        rows, keys, catalog = self._scope.relation, list(self._written), self._catalog
        if isinstance(reducer, Measuring):
            catalog.measurements.setdefault(id(select), reducer.query())
            if len(sets) > 1 and reducer.unadded:
                raise QueryError(
                    f"Subtotals are sums of the finest groups, and {reducer.unadded} does not add "
                    "up. Ask for each grouping by itself, and put UNION ALL between them."
                )
            columns = [catalog.new(self._written[key], key) for key in keys]
        else:
            rows, columns = catalog.stored(rows, keys)
        self.keys = dict(zip(keys, columns, strict=True))

        def by(some: Sequence[Expr], suffix: str) -> Relation:
            own = {key: self.keys[key] for key in some}
            if isinstance(reducer, Measuring):
                return reducer.reduced(list(catalog.measurements).index(id(select)), own, suffix)
            calls = {name + suffix: call for name, call in reducer.calls.items()}
            return Reduce(rows, tuple(own.values()), calls)

        if len(sets) == 1:
            relation = by(sets[0], "")
        else:
            relation = self._stacked([by(each, "\0") for each in sets], sets, reducer.results)
        return reducer.finished(relation) if isinstance(reducer, Exact) else relation

    def _stacked(self, inputs: list[Relation], sets: Sets, results: list[Expr]) -> Relation:
        outputs = {
            str(each.value): (replace(each, value=f"{each.value}\0"),) * len(sets)
            for each in results
        }
        for key, own in self.keys.items():
            self.keys[key] = column = self._catalog.new(self._written[key], own)
            null = Expr("literal", own.type)
            outputs[str(column.value)] = tuple(own if key in each else null for each in sets)
            flags = tuple(constant(float(key not in each)) for each in sets)
            flag = self._catalog.new("GROUPING", as_integer(flags[0], 1), apply("coalesce", *flags))
            outputs[str(flag.value)], self.subtotals[column] = flags, flag
        return Union(tuple(inputs), outputs)


def distinct(catalog: Catalog, table: Table) -> Table:
    """The table without repeated rows."""
    facts, (names, values) = table.relation.facts, zip(*table.outputs, strict=True)
    if any(map(facts.is_noisy, values)):
        raise QueryError("DISTINCT of noisy numbers is not supported. Leave it out, or write ALL.")
    if facts.kind is Kind.PER_PERSON and not facts.identifies(values):
        raise QueryError(
            "DISTINCT, or UNION without ALL, would mix people's rows before the noise. Select the "
            "person too, or use COUNT(DISTINCT x) or GROUP BY with a count."
        )
    rows, columns = catalog.stored(table.relation, values)
    relation = Reduce(rows, tuple(dict.fromkeys(columns)), {})
    return Table(relation, list(zip(names, columns, strict=True)))


def aggregate_nodes(select: Node) -> list[Node]:
    later = [select.args.get(name) for name in ("having", "qualify", "order")]
    clauses = [*select.expressions, *(select.args.get("windows") or ()), *later]
    return [node for clause in clauses if clause for node in aggregates_in(clause)]


def _is_key(item: Node) -> bool:
    """For GROUP BY ALL."""
    return bool(item.find(exp.Column)) and not (any(aggregates_in(item)) or item.find(exp.Window))


def _subqueries(node: Node) -> list[Node]:
    def is_one(each: Node) -> bool:
        return isinstance(each, exp.Query | exp.Exists) or bool(each.args.get("query"))

    return [each for each in node.walk(prune=is_one) if is_one(each)]


def _named(expr: Expr) -> set[str]:
    return {name for name in expr.columns() if name != PERSON.value}


def _crossed(parts: Sequence[Sets]) -> Sets:
    combined = itertools.islice(itertools.product(*parts), _MOST_SETS + 1)
    return _few([tuple(dict.fromkeys(itertools.chain(*each))) for each in combined])


def _few(sets: Sets) -> Sets:
    if len(sets) > _MOST_SETS:
        raise QueryError(f"GROUP BY makes over {_MOST_SETS} groupings. Ask for fewer.")
    return sets


_MIXING = (
    "The subquery's aggregate would mix people's rows before the noise. Match it to the query "
    "around it on the person, or ask for the aggregate first and JOIN it as a public table."
)
_PARTLY_BY_PERSON = "A subtotal by the person would single people out. Take it out of GROUP BY."
