"""One query, or several named ones that are planned and charged as one release."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from reticent._accounting import parse_positive
from reticent._errors import QueryError, suggest
from reticent._policy import Policy
from reticent._tables.relation.query import Statement
from reticent._tables.relation.same_names import with_same_names
from reticent._tables.release.results.answers import column_names
from reticent._tables.render.presentation import Presentation, read_presentation
from reticent._tables.sql.catalog import Published
from reticent._tables.sql.parse import parse

_MOST_QUERIES = 1000
_MOST_UNEQUAL = 10**6
_SHOWING = ("title", "labels", "percent")


@dataclass(frozen=True)
class Questions:
    names: tuple[str, ...]
    """Empty for a query that is asked by itself."""
    texts: tuple[str, ...]
    weights: tuple[Fraction, ...]
    presentations: Mapping[str, Presentation] = field(default_factory=dict)
    """By name. They are no part of what is asked."""

    def to_json(self) -> dict[str, Any]:
        if not self.names:
            return {"sql": self.texts[0]}
        each = zip(self.names, self.texts, self.weights, strict=True)
        return {"queries": {name: {"sql": sql, "weight": str(w)} for name, sql, w in each}}

    def parsed(
        self, policy: Policy, published: Published, *, weighted: bool = True
    ) -> list[Statement]:
        statements = []
        for at, sql in enumerate(self.texts):
            try:
                statements.append(with_same_names(parse(sql, policy, published, weighted=weighted)))
                if self.names:
                    self.presentations[self.names[at]].check(column_names(statements[-1]))
            except QueryError as error:
                where = f"In the query {self.names[at]!r}: " if self.names else ""
                raise QueryError(f"{where}{error}") from None
        return statements


def read_questions(asked: object) -> Questions:
    if not isinstance(asked, Mapping):
        return Questions((), (_text(asked),), (Fraction(1),))
    if not 0 < len(asked) <= _MOST_QUERIES:
        raise QueryError(f"A release has 1 to {_MOST_QUERIES:,} queries, not {len(asked):,}.")
    texts, weights, shown = [], [], {}
    for name, entry in asked.items():
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
            raise QueryError(f"The query name {name!r} must be 1 to 200 printable characters.")
        fields = entry if isinstance(entry, Mapping) else {"sql": entry}
        for key in fields.keys() - {"sql", "weight", *_SHOWING}:
            hint = suggest(str(key), ["sql", "weight", *_SHOWING])
            raise QueryError(f"Unknown key {key!r} in the query {name!r}. {hint}")
        texts.append(_text(fields.get("sql"), f"The query {name!r}"))
        weights.append(parse_positive(fields.get("weight", 1), f"The weight of {name!r}"))
        shown[name] = read_presentation(*map(fields.get, _SHOWING))
    if max(weights) > _MOST_UNEQUAL * min(weights):
        raise QueryError("The weights are over a million times apart. Bring them closer.")
    return Questions(tuple(asked), tuple(texts), tuple(weights), shown)


def _text(sql: object, whose: str = "The query") -> str:
    if not isinstance(sql, str):
        raise QueryError(f"{whose} must be text: one SELECT.")
    return sql.strip()
