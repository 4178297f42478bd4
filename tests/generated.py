"""Awkward rows, and parts of queries over them, for property tests."""

import math
from itertools import chain

import pyarrow as pa
from hypothesis import strategies as st

SCHEMA = pa.schema(
    {"p": pa.int64(), "consent": pa.string(), "g": pa.string(), "d": pa.date32()}
    | dict.fromkeys("xyk", pa.float64())
)
BOUNDS = [(0, 100), (-5, -1), (-3, 4), (1e9, 1e9 + 1), (0, 1e-9), (-1e38, 1e38), (0.1, 0.7)]
AWKWARD = [None, math.nan, math.inf, -math.inf, 0.0, -0.0, 5.0, 1e308, 2.0**53, 1e9 + 0.5, 5e-10]
CONSENTS = ["strict", "standard", " public", "public", "2.5", "10", "inf"]
BAD_CONSENTS = [None, "", "nan", "standrad", "0.5", "-1", "true"]

numbers = st.sampled_from(AWKWARD) | st.floats(-10, 110)
cells = {
    "g": st.sampled_from(["a", "b", "c", "z", None]),
    "d": st.none() | st.dates(),
    "x": numbers,
    "y": numbers,
    "k": st.sampled_from([1.0, 2.0, 3.0, 9.0, None]),
}


@st.composite
def person_rows(draw, person):
    usual = st.just(draw(st.sampled_from(CONSENTS)))
    consent = draw(st.sampled_from([usual] * 4 + [st.sampled_from(CONSENTS + BAD_CONSENTS)]))
    row = st.fixed_dictionaries({"p": st.just(person), "consent": consent, **cells})
    return draw(st.lists(row, min_size=1, max_size=5)) * draw(st.sampled_from([1, 1, 2, 40]))


def joined(template, *parts):
    return st.tuples(*parts).map(lambda chosen: template.format(*chosen))


terms = st.recursive(
    st.sampled_from(["x", "y", "k", "2", "-0.5", "0.1", "MONTH(d)", "ISODOW(d)", "QUARTER(d)"]),
    lambda term: st.one_of(
        joined("({} {} {})", term, st.sampled_from("+-*/%"), term),
        joined("{}({})", st.sampled_from(["ABS", "FLOOR", "CEIL", "-"]), term),
        joined("{}({}, {})", st.sampled_from(["LEAST", "GREATEST", "COALESCE"]), term, term),
        joined("{}({}, NULL)", st.sampled_from(["LEAST", "GREATEST", "COALESCE"]), term),
        joined("CASE WHEN {} < {} THEN {} END", term, term, term),
    ),
    max_leaves=5,
)
conditions = st.one_of(
    st.sampled_from(["TRUE", "TRUE", "g LIKE '_' AND g <> 'c'", "d > '2000-01-01' OR d IS NULL"]),
    joined("NOT {} BETWEEN {} AND {}", terms, terms, terms),
    joined("{} NOT IN (5, {})", terms, terms),
)
aggregates = st.one_of(
    st.sampled_from(["COUNT(*)", "COUNT(DISTINCT p)", "COUNT(x)", "SUM(x)", "AVG(x)", "AVG(y)"]),
    joined("{}({})", st.sampled_from(["SUM", "AVG", "COUNT", "VARIANCE"]), terms),
)
groupings = st.sampled_from(
    ["", "GROUP BY g", "GROUP BY g, k", "GROUP BY k % 2", "GROUP BY COALESCE(g, 'a'), x > 3"]
)


crowds = st.tuples(*map(person_rows, [1, 2, 3, 4, None])).map(lambda people: list(chain(*people)))
