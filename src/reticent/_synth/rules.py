"""The policy's conditions for what cannot occur, as tests of synthetic rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reticent._errors import PolicyError, QueryError
from reticent._policy import Policy, read_policy
from reticent._sources import Value
from reticent._sources.connection import connect
from reticent._synth.domains import Domain
from reticent._synth.stored import Conditions
from reticent._tables.engines.rendering import render
from reticent._tables.relation.expressions import COMPARISONS, TRUE, Expr, apply, constant
from reticent._tables.relation.nodes import Measured, Scan
from reticent._tables.sql.parse import parse, quoted

Flags = NDArray[np.bool_]

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Rule:
    text: str
    test: Expr
    """True for a row that cannot occur."""
    columns: tuple[int, ...]


class Rules(list[Rule]):
    """Those that are about these columns alone. The others have nothing to say of the copy."""

    def __init__(self, conditions: Conditions, domains: Sequence[Domain]) -> None:
        self.conditions, self._domains = conditions, domains
        names = [each.name for each in domains]
        for text in conditions.impossible:
            for test in _alternatives(_parsed(text, _policy(conditions))):
                if (used := set(test.columns())) <= set(names):
                    self.append(Rule(text, test, tuple(sorted(map(names.index, used)))))

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(rule.text for rule in self))

    @property
    def kept(self) -> Expr:
        """The condition for a real row to count."""
        passes = (apply("not", apply("coalesce", rule.test, constant(False))) for rule in self)
        return reduce(lambda a, b: apply("and", a, b), passes) if self else TRUE

    def broken(self, values: Mapping[int, pa.Array], rules: Sequence[Rule] = ()) -> Flags:
        """For each row of these columns, whether it meets any of `rules`, by default of all."""
        rows = pa.table({f"c{at}": _as_read(each) for at, each in values.items()})
        found = np.zeros(len(rows), bool)
        if rules := rules or self:
            names = {self._domains[at].name: f"c{at}" for at in values}
            test = " OR ".join(f"({render(rule.test, names)})" for rule in rules)
            with connect() as db:
                db.register("drawn", rows.append_column("place", pa.array(np.arange(len(rows)))))
                found[db.sql(f"SELECT place FROM drawn WHERE {test}").fetchnumpy()["place"]] = True
        return found

    def edges(self, domain: Domain) -> Iterator[int]:
        """The codes at which a comparison of this column with a constant changes its answer."""
        keys = {str(key): at for at, key in enumerate(domain.keys)}
        for op, value in (each for rule in self for each in _constants(rule.test, domain.name)):
            if not domain.keys:
                place = min(max(domain.place(value), domain.first - 1), domain.last + 1)
                below, above = math.ceil(place), math.floor(place) + 1
            elif op in _MIRRORED and domain.type != "text":
                own = value if isinstance(value, float | bool) else str(value)
                below = sum(key < own for key in domain.keys)  # type: ignore[operator]
                above = below + (str(value) in keys)
            elif str(value) in keys:
                below, above, op = keys[str(value)], keys[str(value)] + 1, "="
            else:
                continue
            yield from {"<": [below], ">=": [below], "<=": [above], ">": [above]}.get(
                op, [below, above]
            )


def conditions_of(policy: Policy) -> Conditions:
    impossible = list(policy.synth.impossible)
    types = {name: str(column.type) for name, column in policy.columns.items() if impossible}
    return Conditions(policy.name, types, impossible)


def _policy(conditions: Conditions) -> Policy:
    columns = {name: {"type": kind} for name, kind in conditions.types.items()}
    least = {"one_row_per_person": True, "budget": {"epsilon": 1}, "ledger": ":memory:"}
    return read_policy(least | {"name": conditions.table, "columns": columns})


def _parsed(text: str, policy: Policy) -> Expr:
    """The text goes through the same gate as any query's. The line breaks end its comments."""
    where = f"In [synth], the impossible {text!r}"
    try:
        sql = f"SELECT COUNT(*) FROM {quoted(policy.name)} WHERE (\n{text}\n)"
        statement = parse(sql, policy, weighted=False)
    except QueryError as error:
        raise PolicyError(f"{where} cannot be read. {error}") from None
    query = statement.measurements[0]
    plain = isinstance(statement.result, Measured) and isinstance(query.source, Scan)
    if not plain or query.groups or not any(query.where.columns()):
        raise PolicyError(
            f"{where} must be one condition on a row's own columns, such as: age < 15 AND married"
        )
    return query.where


def _alternatives(test: Expr) -> Iterator[Expr]:
    if test.op != "or" or not all(any(each.columns()) for each in test.args):
        yield test
        return
    for each in test.args:
        yield from _alternatives(each)


def _constants(test: Expr, name: str) -> Iterator[tuple[str, Value]]:
    if test.op in {*COMPARISONS, "in"}:
        if test.args[0].op == "literal" and test.op != "in":
            test = replace(test, op=_MIRRORED.get(test.op, test.op), args=test.args[::-1])
        first, *others = test.args
        if (first.op, first.value) == ("column", name):
            values = (each.value for each in others if each.op == "literal")
            yield from ((test.op, each) for each in values if each is not None and each == each)
    for each in test.args:
        yield from _constants(each, name)


def _as_read(values: pa.Array) -> pa.Array:
    """An engine has every number as a float."""
    return values.cast(pa.float64(), safe=False) if pa.types.is_integer(values.type) else values
