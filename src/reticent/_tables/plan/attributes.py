"""The columns of a joint histogram, from which marginals are added up. All of it is public."""

from dataclasses import dataclass

from reticent._sources import Value
from reticent._tables.relation.expressions import Expr


@dataclass(frozen=True)
class Attribute:
    """Puts each row in exactly one numbered cell, by that row's value alone.

    With `keys`, the cell is the key's place. With rising `edges`, it is how many of them the value
    reaches. The last cell is for NULL, and for a value that is no key.
    """

    expr: Expr
    keys: tuple[Value, ...] = ()
    edges: tuple[Value, ...] = ()

    @property
    def size(self) -> int:
        return (len(self.keys) or len(self.edges) + 1) + 1
