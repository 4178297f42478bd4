"""The gate for a user's SQL: one plain SELECT from the policy's table, or a refusal by name."""

import logging
from typing import Any

import sqlglot
from sqlglot import TokenType, exp

from reticent._errors import QueryError
from reticent._tables.sql.size import check_size
from reticent._tables.sql.translate import Node, only, written

_CLAUSES = {"expressions", "from_", "where", "group", "having", "order", "limit", "offset", "joins"}
_CLAUSE_NAMES = {"with_": "WITH (a subquery)", "distinct": "SELECT DISTINCT"}
_ONE_ROW = "gives away one person's value. Count the rows beyond a cut-off instead."
_REFUSED: dict[Any, str] = {
    exp.Window: "A window function (OVER) is not supported: it mixes people's rows. Use GROUP BY.",
    exp.Select: "A subquery is not supported: it mixes people's rows. Ask each part separately.",
    exp.Min: f"MIN is not supported: it {_ONE_ROW}",
    exp.Max: f"MAX is not supported: it {_ONE_ROW}",
    exp.Filter: "FILTER is not supported. Write COUNT(CASE WHEN ... THEN 1 END) instead.",
    exp.Rollup: "ROLLUP is not supported. Ask for each grouping in a query of its own.",
    exp.Cube: "CUBE is not supported. Ask for each grouping in a query of its own.",
    exp.GroupingSets: "GROUPING SETS is not supported. Ask for each in a query of its own.",
}
_COMPARISONS = exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE

# sqlglot warns of statements that it cannot parse; we refuse those in our own words.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


def select_statement(sql: str, table: str) -> Node:
    statements = _parse(sql)
    if len(statements) > 1:
        raise QueryError("A second statement is not supported. Send one SELECT at a time.")
    if not statements or type(statements[0]) is not exp.Select:
        found = statements[0].key.upper() if statements else "empty text"
        raise QueryError(
            f"Only a plain SELECT is supported, not {found}. Try: SELECT COUNT(*) FROM {table}"
        )
    select = statements[0]
    for key, value in select.args.items():
        if value and key not in _CLAUSES:
            raise QueryError(
                f"{_CLAUSE_NAMES.get(key, key.upper())} is not supported. A query has SELECT, "
                "FROM, JOIN, WHERE, GROUP BY, HAVING, ORDER BY and LIMIT."
            )
    for node in select.walk():
        if node is not select and type(node) in _REFUSED:
            raise QueryError(_REFUSED[type(node)])
        if isinstance(node, _COMPARISONS) and isinstance(node.parent, _COMPARISONS):
            raise QueryError(
                f"{written(node.parent)} is a chain of comparisons. Join them with AND, or add "
                "brackets."
            )
    if any(item.is_star for item in select.expressions):
        raise QueryError("SELECT * would publish rows. Select aggregates, such as COUNT(*).")
    _check_source(select.args.get("from_"), table)
    if "+" in sql and (select.args.get("group") or select.args.get("order")):
        _refuse_leading_plus(sql)
    return select


def _refuse_leading_plus(sql: str) -> None:
    """sqlglot drops it, but to DuckDB +2 is not a position, nor +n first of all an alias."""
    listing, starting, depth = False, False, 0
    for token in sqlglot.tokenize(sql, read="duckdb"):
        kind = token.token_type
        if starting and kind == TokenType.PLUS:
            raise QueryError("An item of GROUP BY or ORDER BY cannot start with +. Leave it out.")
        depth += (kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN)
        if kind in {TokenType.GROUP_BY, TokenType.ORDER_BY}:
            listing = starting = True
        elif kind != TokenType.L_PAREN:
            starting = listing and not depth and kind == TokenType.COMMA


def _parse(sql: str) -> list[Node]:
    # The parser backtracks, for a time that doubles with each level of some nestings.
    patience = 2000 + 10 * check_size(sql)
    try:
        sql.encode()
        statements = sqlglot.parse(sql, read="duckdb", max_nodes=patience)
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


def _check_source(clause: Node, table: str) -> None:
    if clause is None:
        raise QueryError(f"The query has no FROM. Add FROM {table}.")
    source = clause.this
    if not isinstance(source, exp.Table) or not isinstance(source.this, exp.Identifier):
        raise QueryError(
            f"A table function, {written(source)}, is not supported. Select FROM {table}."
        )
    only(source, {"this", "alias"})
    if alias := source.args.get("alias"):
        only(alias, {"this"})
    if source.name.lower() != table.lower():
        raise QueryError(f"This policy's table is {table!r}, not {source.name!r}. Select FROM it.")
