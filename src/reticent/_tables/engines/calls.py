"""Aggregates and window functions with no noise, as SQL that no order of rows can change."""

from collections.abc import Callable, Sequence

from reticent._tables.engines.sql_tree import Term, call, case, literal
from reticent._tables.relation.calls import Call, Frame, Ordering, Summand
from reticent._tables.relation.expressions import Expr

Value = Callable[[Expr], Term]

_LOW_BITS = 31
_BY_POSITION = {"row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"}
_FRAMELESS = {
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
}


def aggregate(asked: Call, value: Value, over: Callable[[Term], Term] = lambda term: term) -> Term:
    """`over` makes each aggregate that this is built of a window function."""
    function, x = asked.function, canonical(asked.args[0], value)
    if function == "count":
        return over(call("count", value(asked.args[0]))).cast("DOUBLE")
    if function == "count_distinct":
        return Term(lambda _, text: f"count(DISTINCT {text})", x).cast("DOUBLE")
    if function in {"min", "max"}:
        return over(call(function, x))
    if function == "quantile_cont":
        return Term(lambda sql, text: sql.interpolated(text, asked.constant or 0), x)
    if function == "quantile_disc":
        name = f"percentile_disc({asked.constant:.6f})"
        return Term(lambda _, text: f"{name} WITHIN GROUP (ORDER BY {text})", x)
    if asked.summand is None:
        return over(call(function, x))
    total = _exact_sum(value(asked.args[0]), asked.summand, over)
    if function == "sum":
        return total
    return _divided(total, call("NULLIF", over(call("count", value(asked.args[0]))), 0))


def windowed(
    asked: Call,
    value: Value,
    partition: Sequence[Term],
    order: Sequence[Term],
    ties: Sequence[Term],
) -> Term:
    """Assumes that `ties` tell apart any two rows that differ."""
    function, whole = asked.function, int(asked.constant or 0)
    framed = function not in _FRAMELESS
    by_position = function in _BY_POSITION or (framed and not asked.frame.peers)
    order = [*order, *ties] if by_position else order
    frame = _frame(asked.frame) if framed else ""

    def over(term: Term) -> Term:
        if not order and framed and asked.frame.peers:  # every row ties with every other
            return term.over(partition)
        return term.over(partition, order or [literal(0.0)], frame)

    if function in {"lag", "lead"}:
        return over(call(function, value(asked.args[0]), whole, value(asked.args[1])))
    if function.endswith("_value"):
        return over(call(function, value(asked.args[0]), *([whole] if whole else [])))
    if framed:
        return aggregate(asked, value, over)
    return over(call(function, *([whole] if whole else []))).cast("DOUBLE")


def ordered(by: Ordering, value: Value) -> Term:
    return value(by.expr).ordered(descending=by.descending, nulls_first=by.nulls_first)


def canonical(expr: Expr, value: Value) -> Term:
    """-0.0 equals 0.0, so which of the two an engine kept would turn on the order of the rows."""
    return value(expr) + literal(0.0) if expr.type == "number" else value(expr)


def tie_breaker(expr: Expr, value: Value) -> Term:
    """Whether ids come as integers depends on everyone's, so they are sorted as text."""
    return (value(expr).cast("STRING") if expr.type == "id" else value(expr)).ordered()


def _exact_sum(x: Term, summand: Summand, over: Callable[[Term], Term]) -> Term:
    low, high, fineness = map(literal, summand)
    inside = call("least", call("greatest", x, low), high)  # which would skip a NULL
    scaled, most = inside * fineness, max(-summand.low, summand.high) * summand.fineness
    whole = case((x.not_null(), _nearest(scaled)))

    def total(part: Term) -> Term:
        return over(call("sum", part)).cast("DOUBLE")

    if most < 2**_LOW_BITS:
        return _divided(total(whole), fineness)
    highs = total(whole >> _LOW_BITS) * literal(2.0**_LOW_BITS)  # in two parts that fit 64 bits
    found = highs + total(whole & 2**_LOW_BITS - 1)
    if most >= 2**53:  # a third part keeps a small float's last digits: 19.99 alone sums to 19.99
        rest = _nearest((scaled - whole.cast("DOUBLE")) * literal(2.0**_LOW_BITS))
        found += total(rest) * literal(2.0**-_LOW_BITS)
    return _divided(found, fineness)


def _nearest(number: Term) -> Term:
    return call("floor", number + literal(0.5)).cast("BIGINT")


def _divided(left: Term, right: Term) -> Term:
    return Term(lambda sql, *texts: sql.arithmetic("/", *texts), left, right)


def _frame(frame: Frame) -> str:
    def edge(offset: int | None, unbounded: str) -> str:
        if not offset:
            return "CURRENT ROW" if offset == 0 else f"UNBOUNDED {unbounded}"
        return f"{abs(offset)} {'FOLLOWING' if offset > 0 else 'PRECEDING'}"

    ends = edge(frame.start, "PRECEDING"), edge(frame.end, "FOLLOWING")
    return f"{'RANGE' if frame.peers else 'ROWS'} BETWEEN {ends[0]} AND {ends[1]}"
