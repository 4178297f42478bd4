"""The columns of a joint histogram, from which marginals are added up. All of it is public."""

from dataclasses import dataclass

from reticent._sources import Value
from reticent._tables.plan.measures import Grid
from reticent._tables.relation.expressions import Expr


@dataclass(frozen=True)
class Attribute:
    """Gives each row one integer code, by that row's value alone.

    With `keys`, the code is the key's place. With a `grid`, it is the clamped value's tick.
    """

    expr: Expr
    keys: tuple[Value, ...] = ()
    grid: Grid | None = None

    @property
    def null(self) -> int:
        """The code of NULL, and of a value that is no key. It is above all the others."""
        return self.grid.ticks if self.grid else len(self.keys)

    @property
    def largest(self) -> int:
        """No code is further from zero."""
        return max(abs(self.null), self.grid.unit if self.grid else 0)
