"""Aggregates and window functions with no noise of their own."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from reticent._tables.relation.expressions import Expr

Function = Literal[
    "count", "count_distinct", "sum", "avg", "min", "max", "quantile_cont", "quantile_disc",
    "first", "row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag",
    "lead", "first_value", "last_value", "nth_value",
]  # fmt: skip


@dataclass(frozen=True)
class Ordering:
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


class Frame(NamedTuple):
    """The rows of a window, counted from the current one. None is unbounded."""

    start: int | None = None
    end: int | None = 0
    peers: bool = True
    """Whether rows that tie count as one, as under RANGE."""

    @property
    def has_own_row(self) -> bool:
        return (self.start or 0) <= 0 <= (self.end or 0)


class Summand(NamedTuple):
    """Each value is clamped and added up in integers, so that order cannot change a sum. A unit is
    1 / `fineness`, and of values that are not decimals 31 bits of a unit are kept too."""

    low: float
    high: float
    fineness: float


@dataclass(frozen=True)
class Call:
    function: Function
    args: tuple[Expr, ...] = ()
    """LAG and LEAD have their value, and then their default."""
    constant: float | None = None
    """A quantile's fraction, or the whole number that LAG, LEAD, NTILE or NTH_VALUE takes."""
    order: tuple[Ordering, ...] = ()
    """By which "first" picks, among the rows where its second operand is true."""
    summand: Summand | None = None
    """None for released numbers, which need no bounds."""
    frame: Frame = Frame()  # noqa: RUF009

    @property
    def operands(self) -> tuple[Expr, ...]:
        return *self.args, *(each.expr for each in self.order)

    @property
    def gives_a_value(self) -> bool:
        """Whether its result is its first operand, from one of the rows, or NULL."""
        if self.function in {"lag", "lead"}:
            return self.args[1].is_null
        return self.function in {"min", "max", "first"} or self.function.endswith("_value")
