"""A long list of constants after IN, kept as one node: sqlglot is slow to parse and to walk it."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlglot import ParseError, TokenError, exp

from reticent._tables.relation.expressions import Exact, Expr, constant
from reticent._tables.sql.numerics import number

_CONSTANT = r"-?[0-9]++(?:\.[0-9]++)?|'(?:[^']++|'')*+'"
_SPACE = r"[ \t\r\n]*+"
_LONG_LIST = rf"(?:{_CONSTANT})(?:{_SPACE},{_SPACE}(?:{_CONSTANT})){{99,}}+"
_AFTER_IN = re.compile(rf"(?i)\b(in{_SPACE}\(){_SPACE}({_LONG_LIST})(?={_SPACE}\))")


def parsed(sql: str, parse: Callable[[str], list[Any]]) -> list[Any]:
    """What `parse` gives, but with each long list as a Var that holds its text."""
    lists: dict[str, str] = {}

    def set_aside(found: re.Match[str]) -> str:
        mark = str(secrets.randbits(128))
        lists[mark] = found[2]
        return found[1] + mark

    short = _AFTER_IN.sub(set_aside, sql)
    with suppress(ParseError, TokenError):
        statements = parse(short) if lists else []
        marks = [
            node
            for each in filter(None, statements)
            for node in each.find_all(exp.Literal)
            if node.is_number and node.name in lists and isinstance(node.parent, exp.In)
        ]
        # A mark is missing if what looked like a list was in quotes or in a comment.
        if lists and {mark.name for mark in marks} == lists.keys():
            for mark in marks:
                mark.replace(exp.Var(this=lists[mark.name]))
            return statements
    return parse(sql)


def constants(node: Any) -> list[Expr] | None:
    """The values of a list that `parsed` kept as text. None for any other node."""
    if not isinstance(node, exp.Var) or not re.fullmatch(_LONG_LIST, node.name):
        return None
    return list(map(_constant, re.findall(_CONSTANT, node.name)))


def _constant(text: str) -> Expr:
    if text[0] == "'":
        return constant(text[1:-1].replace("''", "'"))
    if "." in text or len(text) > 15:
        return number(text)
    return Expr("literal", "number", value=float(text) + 0.0, exact=Exact(abs(float(text))))
