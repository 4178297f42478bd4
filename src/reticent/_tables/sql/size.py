"""Limits on a query's text, tested before it is parsed so that a refusal is quick."""

import re

from reticent._errors import QueryError

LONGEST, MOST_TOKENS, DEEPEST = 1_000_000, 100_000, 30

# Only to count by: a string, a quoted name, a comment, a word or number, or any other mark.
_TOKEN = re.compile(r"""'[^']*'?|"[^"]*"?|--[^\r\n]*|/\*.*?(?:\*/|\Z)|[\w.]+|\S""", re.DOTALL)
_STEPS = {"(": 1, "[": 1, "{": 1, "case": 1, ")": -1, "]": -1, "}": -1, "end": -1}


def check_size(sql: object) -> int:
    """Returns about how many tokens the query has."""
    if not isinstance(sql, str) or len(sql) > LONGEST:
        raise QueryError(f"The query must be text of at most {LONGEST:,} characters.")
    count = depth = 0
    for count, token in enumerate(_TOKEN.finditer(sql), 1):
        depth += _STEPS.get(token[0].lower(), 0)
        if depth > DEEPEST:
            raise QueryError(f"Brackets and CASE are nested over {DEEPEST} deep. Simplify the SQL.")
        if count > MOST_TOKENS:
            raise QueryError(
                f"The query has over {MOST_TOKENS:,} words, values and marks. Shorten it: a long "
                "list is better kept as a column or a lookup table."
            )
    return count
