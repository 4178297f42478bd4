"""The gate for a user's SQL: one SELECT that parses, or a refusal."""

import itertools
import logging
import re
from functools import partial

import sqlglot
from sqlglot import TokenType, exp

from reticent._errors import QueryError
from reticent._tables.sql import lists
from reticent._tables.sql.size import check_size
from reticent._tables.sql.translate import Node, written

_COMPARISONS = exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE
_GROUPINGS = {TokenType.ROLLUP, TokenType.CUBE, TokenType.GROUPING_SETS}

# sqlglot warns of statements that it cannot parse; we refuse those in our own words.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


def select_statement(sql: str, table: str) -> Node:
    statements = _parse(sql)
    if len(statements) > 1:
        raise QueryError("A second statement is not supported. Send one SELECT at a time.")
    if not statements or not isinstance(statements[0], exp.Query):
        found = statements[0].key.upper() if statements else "empty text"
        raise QueryError(
            f"Only a SELECT is supported, not {found}. Try: SELECT COUNT(*) FROM {table}"
        )
    for node in statements[0].find_all(*_COMPARISONS):
        if isinstance(node.parent, _COMPARISONS):
            raise QueryError(
                f"{written(node.parent)} is a chain of comparisons. Join them with AND, or add "
                "brackets."
            )
    if "+" in sql and statements[0].find(exp.Group, exp.Order):
        _refuse_leading_plus(sql)
    return statements[0]


def _refuse_leading_plus(sql: str) -> None:
    """sqlglot drops it, but to DuckDB +2 is not a position, nor +n first of all an alias."""
    listing, starting = [False], False  # at each depth of brackets
    for token in sqlglot.tokenize(sql, read="duckdb"):
        kind = token.token_type
        if starting and kind == TokenType.PLUS:
            raise QueryError("An item of GROUP BY or ORDER BY cannot start with +. Leave it out.")
        if kind == TokenType.L_PAREN:
            listing.append(False)
            continue
        if kind == TokenType.R_PAREN:
            listing.pop()
        clause = kind in {TokenType.GROUP_BY, TokenType.ORDER_BY}
        listing[-1] = clause or (listing[-1] and kind != TokenType.SELECT)
        starting = clause or (listing[-1] and kind == TokenType.COMMA)


def _with_brackets(sql: str) -> str:
    """Around each item of ROLLUP, CUBE and GROUPING SETS, as sqlglot needs them for `x > 0`."""
    if not re.search(r"rollup|cube|sets", sql, re.IGNORECASE):
        return sql
    tokens, marks = sqlglot.tokenize(sql, read="duckdb"), []
    listing, opened = [False], [False]  # at each depth of brackets
    for before, token in itertools.pairwise(tokens):
        kind, ends = token.token_type, token.token_type in {TokenType.COMMA, TokenType.R_PAREN}
        if listing[-1] and ends and opened[-1]:
            marks.append((token.start, ")"))
            opened[-1] = False
        elif listing[-1] and not (ends or opened[-1] or {kind, before.token_type} & _GROUPINGS):
            marks.append((token.start, "("))
            opened[-1] = True
        if kind == TokenType.L_PAREN:
            listing.append(before.token_type in _GROUPINGS)
            opened.append(False)
        elif kind == TokenType.R_PAREN and len(listing) > 1:
            del listing[-1], opened[-1]
    cuts = itertools.pairwise([(0, ""), *marks, (len(sql), "")])
    return "".join(mark + sql[start:end] for (start, mark), (end, _) in cuts)


def _parse(sql: str) -> list[Node]:
    # The parser backtracks, for a time that doubles with each level of some nestings.
    patience = 2000 + 10 * check_size(sql)
    try:
        sql.encode()
        parse = partial(sqlglot.parse, read="duckdb", max_nodes=patience)
        statements = lists.parsed(_with_brackets(sql), parse)
    except sqlglot.ParseError as error:
        if "Maximum number of AST nodes" in str(error):
            raise QueryError("The SQL is too tangled to parse. Simplify it.") from None
        detail = error.errors[0] if error.errors else {}
        near = f" near {detail['highlight'][:40]!r}" if detail.get("highlight") else ""
        raise QueryError(f"The SQL does not parse{near}. Check its syntax.") from None
    except RecursionError:
        raise QueryError("The SQL is nested too deeply. Simplify it.") from None
    except Exception:  # sqlglot lets assorted errors out on malformed text
        raise QueryError("The SQL does not parse. Check its quotes and brackets.") from None
    return [each for each in statements if each is not None and not isinstance(each, exp.Semicolon)]
