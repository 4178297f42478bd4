"""The name of a column that SELECT gives none."""

from contextlib import suppress

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.sql.grouping import Groups
from reticent._tables.sql.scope import Scope
from reticent._tables.sql.syntax import is_aggregate, is_plain, unbracketed
from reticent._tables.sql.translate import Node

_FUNCTIONS = {
    exp.VariancePop: "variance_pop", exp.StddevSamp: "stddev", exp.Anonymous: "avg",
    exp.PercentileCont: "quantile", exp.PercentileDisc: "quantile",
}  # fmt: skip


def default_name(node: Node, at: int, scope: Scope, groups: Groups | None) -> str:
    node = unbracketed(node)
    if isinstance(node, exp.Column):
        return _spelt(node, scope)
    if is_aggregate(node):
        return _of_aggregate(node, scope)
    if groups and is_plain(node):
        with suppress(QueryError, ValueError):
            key = scope.row(node)
            names = (n for table in scope.tables.values() for n, e in table.outputs if e == key)
            return next(names, None) or f"group_{list(groups.keys).index(key) + 1}"
    return f"column_{at + 1}"


def _of_aggregate(node: Node, scope: Scope) -> str:
    function = node.find(exp.AggFunc, exp.Anonymous)
    words = [_FUNCTIONS.get(type(function)) or function.sql_name().lower()]
    words += ["distinct"] * isinstance(function.this, exp.Distinct)
    named = node.this if isinstance(node, exp.Filter) else node
    words += dict.fromkeys(_spelt(each, scope) for each in named.find_all(exp.Column, bfs=False))
    if words[0] == "quantile":
        fraction = function.args.get("quantile") or function.args.get("expression") or function.this
        words.append(f"{float(fraction.this) * 100:g}")
    return "_".join(words)


def _spelt(column: Node, scope: Scope) -> str:
    """As the policy or the subquery spells it."""
    return next((name for _, name, _ in scope.meanings(column)), str(column.name))
