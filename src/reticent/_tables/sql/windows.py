"""Window functions: within one person before the noise, or over released rows after it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sqlglot import exp

from reticent._errors import QueryError
from reticent._tables.relation.calls import Call, Frame, Function
from reticent._tables.relation.expressions import NULL, Expr, apply
from reticent._tables.relation.nodes import Map, Relation, Window
from reticent._tables.sql.aggregates import read_aggregate, read_ordering
from reticent._tables.sql.catalog import Catalog
from reticent._tables.sql.exact import Exact
from reticent._tables.sql.numerics import operate
from reticent._tables.sql.scope import Stage
from reticent._tables.sql.syntax import whole_number
from reticent._tables.sql.translate import Node, only, written

Translate = Callable[[Node], Expr]

_FURTHEST = 2**30  # rows
_RANKS: dict[type, Function] = {
    exp.RowNumber: "row_number", exp.Rank: "rank", exp.DenseRank: "dense_rank", exp.Ntile: "ntile",
}  # fmt: skip
_SHARES: dict[type, Function] = {exp.PercentRank: "percent_rank", exp.CumeDist: "cume_dist"}
_NEIGHBOURS: dict[type, Function] = {exp.Lag: "lag", exp.Lead: "lead"}
_VALUES: dict[type, Function] = {
    exp.FirstValue: "first_value", exp.LastValue: "last_value", exp.NthValue: "nth_value",
}  # fmt: skip
_PARTS = "partition_by", "order", "spec"


def read_window(
    node: Node, named: Mapping[str, Node], catalog: Catalog, stage: Stage, value_of: Translate
) -> Expr:
    """Adds its column to the stage. `named` has the windows of the WINDOW clause."""
    parts = _parts(node, named)
    partition = tuple(map(value_of, parts.get("partition_by", ())))
    ordered = parts["order"].expressions if "order" in parts else ()
    order = tuple(read_ordering(each, value_of) for each in ordered)
    frame = _frame(parts.get("spec"))
    if frame.peers and not order:  # every row ties with every other
        frame = Frame(None, None)
    elif frame.peers and type(node.this) is exp.NthValue and frame != Frame(None, None):
        raise QueryError(f"Rows may tie, so {written(node)} needs a frame in ROWS. Add one.")
    exact = Exact(catalog, stage.relation.facts, frame)
    exact.label = written(node)
    found = _function(node.this, exact, stage, value_of)
    found = found or read_aggregate(node.this, value_of, exact)
    stage.relation = exact.finished(_merged(Window(stage.relation, partition, order, exact.calls)))
    return found


def _merged(window: Window) -> Relation:
    """Windows that are alike share one order of the rows that tie."""
    below = window.input
    if isinstance(below, Window) and (below.partition, below.order) == (
        window.partition,
        window.order,
    ):
        operands = (expr for call in window.calls.values() for expr in call.operands)
        if all(map(below.input.facts.has, operands)):
            return replace(below, calls={**below.calls, **window.calls})
    return window


def _parts(node: Node, named: Mapping[str, Node]) -> dict[str, Node]:
    only(node, {"this", "over", "alias", *_PARTS})
    own = {name: node.args[name] for name in _PARTS if node.args.get(name)}
    if not (name := node.alias.lower()):
        return own
    if name not in named:
        raise QueryError(f"There is no window {node.alias!r}. Define it under WINDOW.")
    return _parts(named[name], {k: v for k, v in named.items() if k != name}) | own


def _frame(spec: Node) -> Frame:
    if spec is None:
        return Frame()
    only(spec, {"kind", "start", "start_side", "end", "end_side"})
    kind = spec.text("kind").upper()

    def edge(name: str) -> int | None:
        value = spec.args.get(name) or "CURRENT ROW"
        before = spec.text(f"{name}_side").upper() == "PRECEDING"
        if isinstance(value, str) and value.upper() == "CURRENT ROW":
            return 0
        if isinstance(value, str) and before == (name == "start"):
            return None
        if kind != "ROWS" or isinstance(value, str):
            raise QueryError(
                f"The frame {written(spec)} is not supported. Count ROWS, or use UNBOUNDED "
                "PRECEDING, CURRENT ROW and UNBOUNDED FOLLOWING."
            )
        return whole_number(value, spec, _FURTHEST) * (-1 if before else 1)

    start, end = edge("start"), edge("end")
    if start is not None and end is not None and start > end:
        raise QueryError(f"The frame {written(spec)} ends before it starts. Swap its ends.")
    return Frame(start, end, peers=kind != "ROWS")


def _function(node: Node, exact: Exact, stage: Stage, value_of: Translate) -> Expr | None:
    """One that is not an aggregate."""
    kind = type(node)
    if kind in _RANKS or kind in _SHARES:
        only(node, {"this"} if kind is exp.Ntile else ())
        if kind in _SHARES:
            return exact.within(exact.call(Call(_SHARES[kind]), Expr("column", "number")), 0, 1)
        if kind is not exp.Ntile:
            return exact.integer(Call(_RANKS[kind]), exact.rows())
        tiles = _positive(node.this, node)
        return exact.integer(Call("ntile", constant=tiles), exact.up_to(tiles))
    if kind in _NEIGHBOURS:
        only(node, {"this", "offset", "default"})
        offset, default = node.args.get("offset"), node.args.get("default")
        values = value_of(node.this), value_of(default) if default else NULL
        either = operate("coalesce", *values)
        if _is_integer(values[0]) and not _is_integer(either):  # DuckDB would round the default
            raise QueryError(f"The default in {written(node)} must have its value's type.")
        Map(stage.relation, {"either": either})  # whose rule refuses ids of two things
        steps = whole_number(offset, node, _FURTHEST) if offset else 1
        return exact.call(Call(_NEIGHBOURS[kind], apply("coalesce", *values).args, steps), either)
    if kind in _VALUES:
        only(node, {"this", "offset"})
        place = _positive(node.args.get("offset"), node) if kind is exp.NthValue else None
        return exact.call(Call(_VALUES[kind], (value := value_of(node.this),), place), value)
    return None


def _is_integer(expr: Expr) -> bool:
    return expr.exact is not None and not expr.exact.decimal


def _positive(node: Node, place: Node) -> int:
    if found := whole_number(node, place, _FURTHEST):
        return found
    raise QueryError(f"{written(place)} needs a number from 1 up.")
