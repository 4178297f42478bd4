"""The most work that a release can take, from its plans and the limits alone.

It assumes the worst table within the limits: one person may have every row, and every text may be
the longest. Costs are in microseconds a row. `benchmarks/service.py deadlines` measures their room.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from reticent._errors import QueryError
from reticent._policy import Policy
from reticent._server.limits import MOST_GROUPS, Limits
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.engines.rendering import render
from reticent._tables.estimate.draws import Simulation
from reticent._tables.measure.private_keys import key_threshold
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.relation.expressions import CALENDAR, Expr
from reticent._tables.relation.facts import Kind
from reticent._tables.relation.functions import FUNCTIONS
from reticent._tables.relation.keys import typed_columns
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
from reticent._tables.relation.query import Lookup, Statement
from reticent._tables.release.results.sizes import most_rows

_LEAST_SECONDS, _TIMES_DRY_RUN = 0.6, 3

_OPERATOR, _FUNCTION, _COLUMN, _HASH, _SORT = 0.02, 0.3, 0.05, 0.3, 1.5
_BYTE_MOVED, _BYTE_READ, _BYTE_PARSED, _BYTE_PAIR = 0.004, 0.015, 0.15, 0.002
_TOTAL, _PICK, _PRIVATE_KEY, _DIGEST, _DEBIT = 0.2, 1.5, 12.0, 3.0, 15.0
_GROUP_TOTAL, _GROUP_PICK = 2.0, 1000.0  # a group, and not a row
_CAUGHT = 40.0  # an error that TRY turns into NULL
_DRAWN = 1.5  # after the noise, for each draw of a row that is sorted, grouped or joined

_SEARCHES = {"trim", "ltrim", "rtrim", "split_part", "replace", "strpos", "contains", "like"}
_LONGEST_NUMBER = 30  # as text


class _Value(NamedTuple):
    cost: float
    """With that of all that it is made from, as an engine may work that out again."""
    bytes: float


class _Rows(NamedTuple):
    all: float
    each: float
    """Of one person."""


def seconds_allowed(
    plans: Sequence[Plan], lookups: Mapping[str, Lookup], limits: Limits, dry_run: float
) -> float:
    """For reading the rows and adding the noise. `dry_run` is the seconds that no rows took."""
    if sum(plan.group_count for plan in plans) > MOST_GROUPS:
        raise QueryError(
            f"The service answers at most {MOST_GROUPS:,} groups. Group by fewer keys."
        )
    work = _Work(plans[0].policy, limits, lookups)
    work.add(plans)
    seconds = limits.slower * (_LEAST_SECONDS + work.microseconds / 1e6)
    if not seconds <= limits.longest_wait:
        raise QueryError(
            f"On the worst table that it could be given, this would take over "
            f"{limits.longest_wait:g} seconds, which is the service's limit. Nothing was charged. "
            + work.remedy
        )
    return seconds + limits.slower * _TIMES_DRY_RUN * dry_run


def check_after_noise(statements: Sequence[Statement], limits: Limits) -> None:
    """Roughly. That work is on noisy values, so it needs no deadline: only an end."""
    microseconds = 0.0
    for each in statements:
        rows = most_rows(each.result, [query.assumed_groups for query in each.measurements])
        nodes = [(n, used) for n, used in each.result.walk(each.wanted) if n.kind is Kind.RELEASED]
        calls = (used & n.calls.keys() for n, used in nodes if isinstance(n, Reduce | Window))
        passes = sum(map(len, calls)) + sum(isinstance(node, Join) for node, _ in nodes)
        operators = sum(expr.size - 1 for expr in each.outputs.values())
        microseconds += (
            2 * rows * Simulation(rows).batch * (passes * _DRAWN + operators * _OPERATOR)
        )
    if microseconds / 1e6 > limits.longest_wait:
        raise QueryError(
            f"The intervals of what is worked out from the aggregates could take over "
            f"{limits.longest_wait:g} seconds, which is the service's limit. Nothing was charged. "
            "Use fewer windows or groups."
        )


class _Work:
    def __init__(self, policy: Policy, limits: Limits, lookups: Mapping[str, Lookup]) -> None:
        self._policy, self._limits, self._lookups = policy, limits, lookups
        self._by_person = _HASH + _BYTE_MOVED * limits.longest_text * bool(policy.person)
        self._columns: dict[str, _Value] = {}
        self.microseconds = 0.0
        self.remedy = "Ask for less at once, or with fewer functions of text."

    def add(self, plans: Sequence[Plan]) -> None:
        first, size = plans[0], self._limits.most_rows
        links = sum(bool(table.through) for table in first.policy.tables.values())
        columns = sum(map(len, wanted_columns(plans).values()))
        people = _DIGEST * bool(first.sample) + _DEBIT * first.policy.budget.individual
        self.microseconds += size * (_COLUMN * columns + people * len(plans))
        for plan in plans:
            scans = len(plan.query.scans()) * (first.policy.person is None or plan.query.joined)
            self.microseconds += (
                size * self._by_person * (2 * links * scans + 2 * plan.tiered * plan.query.joined)
            )
            self._measure(plan)

    def _measure(self, plan: Plan) -> None:
        query, rows = plan.query, self._rows(plan.query.source, plan.query.wanted).all
        # `engines.rows` repeats the expressions of measures and of private keys.
        exprs = [query.where, *(g.expr for g in (*query.groups, *query.private_groups * 2))]
        exprs += [each.expr for each in plan.measures] * (7 if plan.shares.check else 3)
        each = self._cost(exprs) + self._by_person + _HASH * len(query.groups)
        each += _PRIVATE_KEY * len(query.private_groups)
        groups: float = plan.group_count
        if query.private_groups:  # few keys pass with under half of the threshold's rows
            groups = min(
                groups * (1 + 2 * rows * FULL_WEIGHT / key_threshold(plan)), query.most_groups
            )
        for at, measure in enumerate(plan.measures):
            passes = 1 + (plan.limits is None) + bool(plan.shares.check) + bool(measure.weight)
            each += _TOTAL * len(measure.totals) * passes
            each += _PICK * bool(measure.candidates) + 2 * _SORT * bool(measure.distinct)
            a_group = _GROUP_TOTAL * len(measure.totals) * len(plan.multiples(at))
            a_group += _GROUP_PICK * measure.parts * bool(measure.candidates)
            self.microseconds += groups * a_group
        self.microseconds += rows * each

    def _rows(self, node: Relation, wanted: set[str]) -> _Rows:
        """Adds the node's work, and that of those below it."""
        needs = node.needs(wanted)
        inputs = [self._rows(*each) for each in needs]
        width = sum(_COLUMN + _BYTE_MOVED * self._column(n).bytes for _, of in needs for n in of)
        each, rows = 0.0, inputs[0] if inputs else self._scanned(node)
        match node:
            case Filter():
                each = self._cost([node.condition])
            case Map():
                added = {name: self._value(e) for name, e in node.added.items() if name in wanted}
                self._columns |= added
            case Union():
                rows = _Rows(*map(sum, zip(*inputs, strict=True)))
                for name in wanted & node.outputs.keys():
                    values = map(self._value, node.outputs[name])
                    self._columns[name] = _Value(*map(max, zip(*values, strict=True)))
            case Join():
                rows = self._joined(node, inputs[0], inputs[1], width)
            case Reduce() | Window():
                each = self._calls(node, wanted, width)
            case Sort():
                each = _SORT + 4 * width + self._cost(by.expr for by in node.order)
        self.microseconds += rows.all * each
        return _Rows(rows.all, min(rows.each, node.facts.most_rows))

    def _scanned(self, node: Relation) -> _Rows:
        assert isinstance(node, Scan)
        typed, person = (
            typed_columns(self._policy, node.table),
            self._policy.table(node.table).person,
        )
        for name, own in node.reads.items():
            is_text = typed[own].type == "text" if own in typed else own != person
            self._columns[name] = _Value(0, self._limits.longest_text * is_text)
        if node.kind is Kind.PUBLIC:
            return _Rows(size := len(self._lookups[node.table].rows), size)
        return _Rows(size := self._limits.most_rows, self._limits.most_rows_each or size)

    def _joined(self, join: Join, left: _Rows, right: _Rows, width: float) -> _Rows:
        to_left, to_right = map(min, join.matches, (left.each, right.each))
        if join.right.kind is Kind.PUBLIC and join.left.kind is Kind.PER_PERSON:
            to_left = left.all  # as `matches` is within one person
        pairs = min(left.all * to_right, right.all * to_left)
        keeps_pairs = join.how in {"inner", "left"}
        only_equalities = len(join.equalities) == len(join.on)
        # DuckDB matches EXISTS by each distinct value of the outer columns, before any function.
        by_columns = join.how != "mark" or all(own.op == "column" for own, _ in join.equalities)
        if only_equalities and by_columns and not keeps_pairs:  # the first match will do
            pairs = left.all
        if pairs > 10 * (left.all + right.all):
            self.remedy = (
                "A join pairs many rows with many. Reduce one side to a row a person first, or use "
                "a window. Or ask the custodian to serve with a small --most-rows-each."
            )
        tests = self._cost(join.on)
        passes = 4 if keeps_pairs and min(to_left, to_right) > 1 else 1  # see `engines.crowding`
        self.microseconds += (left.all + right.all) * passes * (self._by_person + width + tests)
        self.microseconds += pairs * (_COLUMN + width + tests)
        if not keeps_pairs:
            return left
        unmatched = left.all * (join.how == "left" and pairs < left.all * to_right)
        return _Rows(pairs + unmatched, left.each * max(to_right, 1))

    def _calls(self, node: Reduce | Window, wanted: set[str], width: float) -> float:
        is_window, sorting = isinstance(node, Window), _SORT + 4 * (width + self._by_person - _HASH)
        by = [*node.partition, *(o.expr for o in node.order)] if is_window else node.keys  # type: ignore[union-attr]
        cost = self._cost(by) + self._by_person + width
        for name in wanted & node.calls.keys():
            call = node.calls[name]
            sorts = is_window or call.function not in {"count", "sum", "avg", "min", "max"}
            # An exact sum is added up in three parts.
            cost += (3 if call.summand else 1) * (self._cost(call.operands) + _TOTAL)
            cost += sorting * sorts * (3 if is_window and call.summand else 1)
            self._columns[name] = _Value(0, max([0, *(self._value(e).bytes for e in call.args)]))
        return cost

    def _column(self, name: str) -> _Value:
        return self._columns.get(name, _Value(0, 0))

    def _cost(self, exprs: Iterable[Expr]) -> float:
        return sum(self._value(expr).cost for expr in exprs)

    def _value(self, expr: Expr) -> _Value:
        is_text = expr.type == "text"
        if expr.op == "literal":
            return _Value(0, len(str(expr.value).encode()) * is_text)
        if expr.op == "column":
            cost, size = self._column(str(expr.value))
            return _Value(cost, size * is_text)
        args = [self._value(arg) for arg in expr.args]
        cost, sizes = sum(arg.cost for arg in args), [arg.bytes for arg in args]
        if expr.op == "in":  # which can work its value out again for each option
            cost += args[0].cost * (len(args) - 2)
        parses = expr.op == "cast" and expr.args[0].type == "text"
        cost += _CAUGHT * (expr.op == "make_date" or (parses and expr.type in CALENDAR))
        if expr.op not in FUNCTIONS and expr.op != "cast":
            compared = min(sizes[:2]) * len(sizes) if len(sizes) > 1 else 0
            cost += _OPERATOR * len(args) / 2 + _BYTE_MOVED * compared
            return _Value(cost, max(sizes) * is_text)
        cost += sum(
            arg.cost * _repeats(expr, of)
            for of, arg in zip(expr.args, args, strict=True)
            if arg.cost
        )
        rule = FUNCTIONS[expr.op].stretch if expr.op in FUNCTIONS else None
        size = (rule(expr.args, sizes) if rule else max(sizes) or _LONGEST_NUMBER) * is_text
        cost += _OPERATOR if expr.op in {"+", "-", "*"} else _FUNCTION
        cost += (_BYTE_PARSED if parses else _BYTE_READ) * max(size, *sizes)
        if expr.op in _SEARCHES:
            cost += _BYTE_PAIR * sizes[0] * sizes[1] * self._backtracking(expr, sizes[0])
        return _Value(cost, size)

    def _backtracking(self, expr: Expr, size: float) -> float:
        """How many times over LIKE may search. With % alone it goes through the text once."""
        if expr.op != "like":
            return 1
        _, pattern, escape = expr.args
        text = str(pattern.value)
        if pattern.op == "literal" and not (escape.value or "_" in text):
            return 1
        signs = text.rstrip("%").count("%") if pattern.op == "literal" else math.inf
        if signs > 1:
            self.remedy = "Give LIKE a pattern in quotes, with no _ or ESCAPE, or with one % alone."
        return math.inf if signs > 8 else max(size, 1) ** max(signs - 1, 0)


def _repeats(call: Expr, operand: Expr) -> int:
    """How many more times than once the call's SQL spells the operand out."""
    names = {name: f"c{at}_" for at, name in enumerate(set(call.columns()))}
    return max(render(call, names).count(render(operand, names)) - call.args.count(operand), 0)
