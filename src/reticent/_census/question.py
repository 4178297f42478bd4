"""What the user asked to have tabulated, read and checked. No row is read."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from reticent._accounting import exact
from reticent._census.geography import Geography
from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._policy.model import WHOLE
from reticent._tables.relation.domains import MOST_GROUPS
from reticent._tables.relation.expressions import TRUE, Expr
from reticent._tables.relation.facts import ENDS
from reticent._tables.relation.nodes import Measured
from reticent._tables.relation.query import Group, Query, Statement
from reticent._tables.sql.catalog import match
from reticent._tables.sql.parse import parse, quoted

LEVEL, COUNT = "level", "count"
_MOST_UNEQUAL = 10**6


@dataclass(frozen=True)
class Question:
    levels: tuple[str, ...]
    by: tuple[str, ...]
    where: str | None
    geography: str | None
    exact: str | None
    weights: Mapping[str, Fraction]

    def to_json(self) -> dict[str, Any]:
        """What was set. Defaults are left out, so a later option does not change old requests."""
        weights = {level: str(weight) for level, weight in self.weights.items()}
        given = vars(self) | {"levels": list(self.levels), "by": list(self.by), "weights": weights}
        return {name: value for name, value in given.items() if value}


def read_question(
    levels: object, by: object, where: Any, geography: Any, exact: Any, weights: object
) -> Question:
    if isinstance(levels, str):
        levels = [level.strip() for level in levels.split(",")]
    names = _texts(levels, "levels")
    if not names or len(set(names)) < len(names) or WHOLE in names:
        raise QueryError(
            f"Name each level once, from the largest down, as in 'county,tract,block'. {WHOLE!r} "
            "is added above them, so no level can have that name."
        )
    for name, text in ("where", where), ("geography", geography), ("exact", exact):
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise QueryError(f"{name} must be text that is not blank. Correct it, or leave it out.")
    if exact is not None:
        _check_level(exact, names)
    return Question(names, _texts(by, "by"), where, geography, exact, _weights(weights, names))


def _texts(given: object, name: str) -> tuple[str, ...]:
    listed = isinstance(given, Iterable) and not isinstance(given, str)
    texts = tuple(given) if listed else (given,)  # type: ignore[arg-type]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise QueryError(f"{name} must be text or a list of texts, none of them blank.")
    return tuple(map(str, texts))


def _check_level(name: str, levels: tuple[str, ...]) -> None:
    if name not in (known := (WHOLE, *levels)):
        raise QueryError(f"There is no level {name!r}. {suggest(name, known)}")


def _weights(given: object, levels: tuple[str, ...]) -> dict[str, Fraction]:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise QueryError("weights must map levels to numbers, as in {'tract': 2}.")
    weights = {}
    for level, value in given.items():
        _check_level(str(level), levels)
        weights[level] = weight = exact(value, f"The weight of {level!r}")
        if weight and not Fraction(1, _MOST_UNEQUAL) <= weight <= _MOST_UNEQUAL:
            raise QueryError(f"The weight of {level!r} must be 0, or from 1e-6 to 1e6.")
    if weights.get(levels[-1]) == 0:
        raise QueryError(
            f"The finest level, {levels[-1]!r}, needs a weight above 0. Or drop it from the levels."
        )
    return {level: Fraction(weight) for level, weight in weights.items()}


def counting_query(question: Question, policy: Policy, table: str, geography: Geography) -> Query:
    """COUNT(*) by the finest area and then the attributes."""
    query = _attributes(question, policy)
    if question.where is not None:
        sql = f"SELECT COUNT(*) FROM {quoted(policy.name)} WHERE (\n{question.where}\n)"
        filtered = _plain(parse(sql, policy, weighted=False))
        if filtered is None or filtered.groups:
            raise QueryError("where must be one condition with no subquery, such as: age >= 18")
        query = replace(query, where=filtered.where)
    names = [LEVEL, COUNT, *(COUNT + end for end in ENDS), *question.levels]
    names += [group.name for group in query.groups]
    for at, name in enumerate(names):
        if name.lower() in map(str.lower, names[:at]):
            raise QueryError(
                f"The result would have two columns named {name!r}. Rename an attribute with AS, "
                "or a level in its table."
            )
    cells = geography.sizes[-1] * math.prod(len(group.keys or ()) for group in query.groups)
    if cells > MOST_GROUPS:
        raise QueryError(
            f"The areas and attributes make {cells:,} cells, and the most is {MOST_GROUPS:,}. Use "
            "fewer attributes, or drop the finest level."
        )
    level = question.levels[-1]
    finest = Group(_area_column(policy, table, level), _listed(geography), name=level)
    return replace(query, groups=(finest, *query.groups))


def _attributes(question: Question, policy: Policy) -> Query:
    """The text goes through the same gate as any query's. The line breaks end its comments."""
    items = "".join(f", {quoted(by) if by in policy.columns else by}\n" for by in question.by)
    grouping = " GROUP BY ALL" * bool(items)
    sql = f'SELECT COUNT(*) AS "#"{items} FROM {quoted(policy.name)}{grouping}'
    query = _plain(statement := parse(sql, policy, weighted=False))
    _, *outputs = statement.outputs
    selected = [statement.origin(statement.outputs[name]) for name in outputs]
    if not query or query.where != TRUE or selected != [(0, group) for group in query.groups]:
        raise QueryError(
            "Each attribute must be a column or an expression of columns, with no aggregate, and "
            "stand once. Census tables only count."
        )
    for name, group in zip(outputs, query.groups, strict=True):
        if group.keys is None:
            raise QueryError(
                f"The attribute {name!r} has no public keys. Declare its `keys` in the policy, or "
                "use BIN."
            )
    named = zip(query.groups, outputs, strict=True)
    return replace(query, groups=tuple(replace(g, has_null=False, name=n) for g, n in named))


def _plain(statement: Statement) -> Query | None:
    """The measurement, if the statement is no more than a count of the policy's own rows."""
    if not isinstance(statement.result, Measured) or statement.query.joined:
        return None
    return statement.query if len(statement.query.aggregates) == 1 else None


def _area_column(policy: Policy, table: str, finest: str) -> Expr:
    name, wanted = match(finest, policy.columns), policy.tables[table].columns[finest].type
    kinds = {name and policy.columns[name].type, wanted}
    if name is None or (len(kinds) > 1 and kinds != {"integer", "number"}):
        raise QueryError(
            f"Rows are placed by the finest level, so the policy needs [columns.{finest}] with "
            f'type = "{wanted}", as in [tables.{table}].'
        )
    return Expr("column", "number" if wanted == "integer" else wanted, value=name)


def _listed(geography: Geography) -> tuple[Any, ...]:
    return tuple(geography.areas.columns[-1].to_pylist())
