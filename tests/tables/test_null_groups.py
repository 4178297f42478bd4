"""No row vanishes: those that match no key count under NULL, and a join keeps all its rows."""

import numpy as np
import pytest
from tables_kit import in_sql, table, values

pytestmark = pytest.mark.usefixtures("seeded")

COUNT = "SELECT g, COUNT(*) AS n FROM t GROUP BY g"
KEYS = ["a"] * 500 + ["b"] * 400 + [None] * 400 + ["other"] * 200


def rows(keys, **changes):
    return table({"p": range(len(keys)), "g": keys, "x": [7] * len(keys)}, **changes)


@pytest.mark.parametrize("changes", [{}, {"one_row_per_person": True}, {"limits": {}}])
def test_the_groups_add_up_to_every_row(changes):
    assert values(rows(KEYS, **changes), COUNT) == [("a", 500), ("b", 400), (None, 600)]
    with in_sql():
        assert values(rows(KEYS, **changes), COUNT)[-1] == (None, 600)
    found = rows(KEYS, **changes).query(COUNT, epsilon=1).rows
    assert [row["g"] for row in found] == ["a", "b", None]
    assert found[-1]["n"] == pytest.approx(600, abs=150)


@pytest.mark.parametrize(
    "item", ["AVG(x)", "SUM(-x)", "MEDIAN(x)", "COUNT(DISTINCT p)", "MODE(x > 0)"]
)
def test_null_shows_for_any_aggregate_if_it_has_rows_and_not_otherwise(item):
    """A release shows an empty group of NULL with chance 1e-6 at most."""
    sql = f"SELECT g, {item} FROM t GROUP BY g"
    assert [key for key, _ in values(rows(KEYS), sql, epsilon=20)] == ["a", "b", None]
    clean = rows(KEYS[:900])
    assert {len(clean.query(sql, epsilon=epsilon).rows) for epsilon in (0.01, 1, 1e9)} == {2}


@pytest.mark.parametrize("repeats", [3, 40])
def test_a_join_to_a_lookup_with_several_rows_a_key_gives_the_whole_count(repeats):
    lookup = {"g": ["a", "b"] * repeats, "n": np.arange(2 * repeats)}
    columns = {"g": {"type": "text"}, "n": {"type": "integer"}}
    opened = table(
        {"t": {"g": ["a", "b"] * 1000}, "u": lookup},
        frames=True,
        one_row_per_person=True,
        tables={"u": {"public": True, "columns": columns}},
    )
    sql = "SELECT COUNT(*) AS n FROM t JOIN u USING (g)"
    assert values(opened, sql) == [(2000 * repeats,)]
    assert opened.query(sql, epsilon=1).rows[0]["n"] == pytest.approx(2000 * repeats, rel=0.05)
