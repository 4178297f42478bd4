"""Every function of a row's values. To add one, add an entry to `maths`, `text` or `calendar`."""

from reticent._tables.relation.functions import calendar, formats, maths, text
from reticent._tables.relation.functions.entry import Function

__all__ = ["FUNCTIONS", "NAMED", "Function"]

FUNCTIONS = {each.op: each for part in (maths, text, calendar, formats) for each in part.ENTRIES}
"""By an expression's `op`."""
NAMED = {name: each for each in FUNCTIONS.values() for name in each.names.split()}
"""By a name in a query."""
