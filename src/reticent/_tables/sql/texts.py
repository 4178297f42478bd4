"""The syntax for text: LIKE, ||, CONCAT and TRIM."""

from sqlglot import exp

from reticent._tables.relation.domains import Columns
from reticent._tables.relation.expressions import Expr, constant, expect
from reticent._tables.sql.calls import applied
from reticent._tables.sql.casts import cast
from reticent._tables.sql.numerics import number, operate
from reticent._tables.sql.reading import Node, Operand, only

_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


def of_text(node: Node, operand: Operand, columns: Columns) -> Expr | None:
    def text(each: Node) -> Expr:
        return cast(operand(each), "text", columns, trying=False)

    match node:
        case exp.Like() | exp.ILike():
            return _like(node, operand, columns)
        case exp.Escape(this=exp.Like() | exp.ILike()):
            like = _like(node.this, operand, columns, operand(node.expression))
            return operate("not", like) if node.this.args.get("negate") else like
        case exp.DPipe():
            return applied("||", [text(node.this), text(node.expression)], columns)
        case exp.ConcatWs(expressions=[exp.Literal(is_string=True) as mark, _, *_]):
            # Each value that is not NULL follows a mark, and the first mark is cut off.
            marked = (operate("||", operand(mark), text(each)) for each in node.expressions[1:])
            parts = (_or_empty(each) for each in marked)
            joined = applied("||", list(parts), columns)
            return operate("substring", joined, number(str(len(mark.name) + 1)))
        case exp.Concat() if not isinstance(node, exp.ConcatWs):  # which skips NULL
            parts = (_or_empty(text(each)) for each in node.expressions)
            return applied("||", list(parts), columns)
        case exp.Trim():
            only(node, {"this", "expression", "position"})
            op = _TRIMS.get(str(node.args.get("position")).upper(), "trim")
            return applied(
                op, [operand(each) for each in (node.this, node.expression) if each], columns
            )
    return None


def _or_empty(text: Expr) -> Expr:
    if text.op == "literal":
        return constant("") if text.is_null else text
    return operate("coalesce", text, constant(""))


def _like(node: Node, operand: Operand, columns: Columns, *escape: Expr) -> Expr:
    only(node, {"this", "expression", "negate"})
    sides = [
        expect(operand(each), "text", node.key.upper()) for each in (node.this, node.expression)
    ]
    # DuckDB's ILIKE folds fewer letters unless some row, anyone's, is beyond ASCII.
    if isinstance(node, exp.ILike):
        sides = [operate("lower", side) for side in sides]
    return applied("like", [*sides, *escape], columns)
