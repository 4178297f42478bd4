"""Subqueries, windows, unions and foreign keys: DuckDB's answer, or a free refusal."""

import numpy as np
import pytest
from clinic import DATA, POLICY, assert_as_in_duckdb, opened
from relational_queries import AFTER_THE_NOISE, BEFORE_THE_NOISE
from tables_kit import HUGE, TIERS, plan_of, spent, table, totals_of, values

import reticent as rt


@pytest.fixture(scope="module")
def clinic():
    return opened()


@pytest.mark.parametrize("sql", BEFORE_THE_NOISE + AFTER_THE_NOISE)
def test_the_answer_is_duckdbs(clinic, sql):
    assert_as_in_duckdb(sql, asked=clinic)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT COUNT(*) FROM t JOIN bills ON fee = n", "anything but the person"),
        ("SELECT COUNT(*) FROM t JOIN doses ON of = p", "not ids of the same thing"),
        ("SELECT COUNT(*) FROM t JOIN checks ON dose = n", "anything but the person"),
        ("SELECT COUNT(*) FROM t WHERE n IN (SELECT fee FROM bills)", "anything but the person"),
        ("SELECT COUNT(*) FROM t WHERE EXISTS (SELECT 1 FROM bills)", "anything but the person"),
        ("SELECT COUNT(*) FROM t WHERE x > (SELECT AVG(x) FROM t)", "second query"),
        ("SELECT COUNT(*) FROM t a WHERE x > (SELECT AVG(x) FROM t WHERE n = a.n)", "mix people"),
        ("SELECT COUNT(*) FROM wards LEFT JOIN t USING (ward)", "private table first"),
        ("SELECT COUNT(*) FROM wards WHERE ward IN (SELECT ward FROM t)", "private table first"),
        ("SELECT SUM(v) FROM (SELECT LAG(x) OVER (ORDER BY day) AS v FROM t)", "PARTITION BY"),
        ("SELECT SUM(v) FROM (SELECT SUM(x) OVER (PARTITION BY ward) AS v FROM t)", "mix people"),
        ("SELECT COUNT(*) FROM (SELECT * FROM t ORDER BY x LIMIT 5)", "LIMIT before the noise"),
        ("SELECT COUNT(*) FROM (SELECT DISTINCT ward FROM t)", "DISTINCT"),
        ("SELECT COUNT(*) FROM (SELECT ward FROM t UNION ALL SELECT ward FROM wards)", "nobody"),
        ("SELECT COUNT(*) FROM (SELECT x FROM t UNION ALL SELECT SUM(x) FROM t)", "second query"),
        ("SELECT COUNT(*) FROM (SELECT p FROM t UNION ALL SELECT of FROM doses)", "same thing"),
        (
            "SELECT COUNT(*) FROM (SELECT who FROM t LEFT JOIN bills ON p = who GROUP BY who)",
            "can be NULL",
        ),
        (
            "SELECT COUNT(*) FROM t WHERE p NOT IN "
            "(SELECT CASE WHEN fee > 1 THEN who END FROM bills)",
            "NULL would change",
        ),
        ("SELECT COUNT(*) FROM t WHERE n = (SELECT fee FROM bills WHERE who = p)", "several rows"),
        (
            "SELECT COUNT(*) FROM t WHERE EXISTS (SELECT 1 FROM bills WHERE who = p LIMIT 0)",
            "LIMIT",
        ),
        (
            "SELECT COUNT(*) FROM t WHERE 0 < "
            "(SELECT SUM(fee) FROM bills WHERE who = p AND fee > n)",
            "only by equalities",
        ),
        (
            "SELECT COUNT(*) FROM t WHERE 0 < (SELECT SUM(fee + n) FROM bills WHERE who = p)",
            "query around it",
        ),
        ("SELECT visit, SUM(mg) FROM t JOIN doses ON of = visit GROUP BY 1", "single people out"),
        ("SELECT COUNT(*) FROM t GROUP BY ROLLUP (p)", "single people out"),
        ("SELECT MEDIAN(x) FROM t GROUP BY ROLLUP (ward)", "does not add up"),
        ("SELECT ARG_MAX(ward, x) FROM t", "one person's value"),
        ("SELECT STDDEV(k) FROM (SELECT COUNT(*) AS k FROM t GROUP BY p)", r"LEAST\(x, high\)"),
        ("SELECT k, COUNT(*) FROM (SELECT COUNT(*) AS k FROM t GROUP BY n) GROUP BY k", "noisy"),
        ("SELECT COUNT(*) FROM wards", "public tables only"),
        ("SELECT COUNT(*) FROM other.t", "schema"),
        ("WITH RECURSIVE r AS (SELECT * FROM t) SELECT COUNT(*) FROM r", "RECURSIVE"),
        ("SELECT COUNT(*) FROM t GROUP BY CUBE (n, ward, day, x, -x, -n, ABS(n))", "64"),
        ("SELECT SUM(x) / COUNT(*) FROM t GROUP BY day, FLOOR(x), n", "100,000 groups"),
        (
            "WITH a AS (SELECT p FROM t UNION ALL SELECT p FROM t), "
            + ", ".join(
                f"{'a' * (n + 1)} AS (FROM {'a' * n} UNION ALL FROM {'a' * n})"
                for n in range(1, 40)
            )
            + f" SELECT COUNT(*) FROM {'a' * 40}",
            "over 64 times",
        ),
        ("SELECT GEOMEAN(x) FILTER (WHERE n > 0) FROM t", "not supported"),
        ("SELECT SUM(v) FROM (SELECT WAVG(x) OVER (PARTITION BY p) AS v FROM t)", "not supported"),
        ("SELECT SUM(v) FROM (SELECT FIRST(ORDER BY x) AS v FROM t GROUP BY p)", "needs one value"),
        ("SELECT COUNT(*) FROM (SELECT DISTINCT * EXCLUDE (who, fee) FROM bills)", "no column"),
        ("SELECT 1 AS a, COUNT(*) FROM t GROUP BY ROLLUP (a)", "by a constant"),
        ("SELECT COUNT(v) FROM (SELECT LAG(p, 1, visit) OVER (PARTITION BY p) v FROM t)", "same"),
        ("SELECT p, SUM(x) FROM t GROUP BY p ORDER BY 2 LIMIT 3", "single people out"),
        ("WITH a AS (FROM t), a AS (FROM bills) SELECT COUNT(*) FROM a", "one name"),
        ("SELECT COUNT(*) FROM t GROUP BY DISTINCT ROLLUP (n), ROLLUP (n)", "DISTINCT"),
        ("SELECT (SELECT COUNT(*) FROM t WHERE beds = 10) FROM wards", "mix people"),
        (
            "SELECT n FROM (SELECT n, COUNT(*) AS k FROM t GROUP BY n) "
            "LEFT JOIN floors ON floor = n AND k_low > floor",
            "interval's end",
        ),
        *(
            (f"SELECT COUNT(*) FROM t WHERE {test}", "uses the query around it")
            for test in [
                "EXISTS (SELECT COUNT(*) FROM bills WHERE who = p GROUP BY ROLLUP (fee))",
                "n IN ((SELECT floor FROM wards w WHERE w.ward = t.ward) LIMIT 1)",
                "(SELECT COUNT(*) + (SELECT MAX(beds) FROM wards) FROM bills WHERE who = p) > 0",
            ]
        ),
        (
            "SELECT COUNT(*) FROM t WHERE "
            + "ward NOT IN (SELECT ward FROM wards WHERE " * 14
            + "TRUE"
            + ")" * 14,
            "too many subqueries",
        ),
        (
            f"SELECT {', '.join(f'SUM(COUNT(*)) OVER (ORDER BY n + {n})' for n in range(33))} "
            "FROM t GROUP BY n",
            "different windows",
        ),
    ],
    ids=lambda text: text[:70],
)
def test_what_would_mix_people_or_mislead_is_refused_for_free(sql, message):
    asked = opened()
    with pytest.raises(rt.QueryError, match=message):
        asked.query(sql, epsilon=1)
    assert spent(asked) == 0


@pytest.mark.parametrize(
    ("through", "message"),
    [
        ({"table": "wards", "on": {"of": "floor"}}, "no private table"),
        ({"table": "checks", "on": {"of": "dose"}}, "circle"),
        ({"table": "t", "on": {}}, "length"),
    ],
)
def test_a_foreign_key_must_lead_to_a_person(through, message):
    with pytest.raises(rt.PolicyError, match=message):
        opened(tables=POLICY["tables"] | {"doses": {"through": through}})


def test_a_foreign_key_to_a_column_of_people_is_a_person_at_any_depth():
    tables = {
        "accounts": {"through": {"table": "t", "on": {"holder": "p"}}},
        "payments": {"through": {"table": "accounts", "on": {"payer": "holder"}}},
    }
    data = {"t": {"p": range(50)}, "accounts": {"holder": range(50)}, "payments": {"payer": [1, 5]}}
    asked = table(data, frames=True, columns={}, tables=tables)
    assert values(asked, "SELECT COUNT(*) FROM payments JOIN accounts ON payer = holder") == [(2,)]


def test_a_row_with_no_parent_joins_nobody():
    data = DATA | {"doses": DATA["doses"] | {"of": [None, *DATA["doses"]["of"][1:]]}}
    unmatched = "SELECT DISTINCT a.p, b.visit FROM t a LEFT JOIN t b ON a.p = b.p AND b.x > 200"
    sql = f"SELECT COUNT(*) FROM doses JOIN ({unmatched}) ON of IS NOT DISTINCT FROM visit"
    assert values(opened(data), sql) == [(0,)]


def test_an_id_counts_once_among_the_unlisted_keys():
    data = {"t": {"p": [1], "visit": [7]}, "u": {"of": [7, 7], "g": ["y", "z"]}}
    link = {"through": {"table": "t", "on": {"of": "visit"}}, "columns": {"g": {"keys": ["a"]}}}
    asked = table(data, frames=True, columns={}, tables={"u": link})
    assert values(asked, "SELECT g, COUNT(DISTINCT of) FROM u GROUP BY g") == [("a", 0), (None, 1)]


def test_fetching_weights_drops_no_row_of_an_unweighted_aggregate():
    data = {"t": {"p": [1, 2], "x": [2, 2]}, "u": {"p": [1, 2, 3], "fee": [1, 2, 3]}}
    fees = {"u": {"person": "p", "columns": {"fee": {"bounds": [0, 5]}}}}
    asked = table(data, frames=True, weight="x", tables=fees)
    assert values(asked, "SELECT COUNT(DISTINCT fee), COUNT(*) FROM u") == [(3, 4)]


def test_ids_match_whether_they_are_stored_as_numbers_or_as_text():
    doses = DATA["doses"] | {"of": [f" {each}" for each in DATA["doses"]["of"]]}
    bills = DATA["bills"] | {"who": [f"{each}.0" for each in DATA["bills"]["who"]]}
    sql = "SELECT SUM(mg * fee) FROM doses JOIN t ON of = visit JOIN bills ON who = p"
    assert_as_in_duckdb(sql, asked=opened(DATA | {"doses": doses, "bills": bills}))


def test_a_tier_comes_from_the_policys_own_table_whichever_is_read():
    own = {"p": [1, 1, 2, 3], "consent": ["public", "strict", "public", "public"]}
    data = {"t": own, "u": {"p": [1, 2, 2, 4]}}
    asked = table(data, frames=True, budget=TIERS, columns={}, tables={"u": {"person": "p"}})
    assert values(asked, "SELECT COUNT(*) FROM u", tiers="public") == [(2,)]


def test_a_persons_count_less_one_is_limited_like_the_count():
    asked, counts = opened(limits={"max_rows": 5}), "(SELECT COUNT(*) AS k FROM t GROUP BY p)"
    plans = (asked.plan(f"SELECT SUM({v}) AS s FROM {counts}", epsilon=1) for v in ("k", "k - 1"))
    whole, less = (each["errors"]["s"]["margin"] for each in plans)
    assert less == pytest.approx(whole, rel=0.01)


def test_a_subquery_with_one_row_a_person_needs_no_more_noise_than_that(clinic):
    sql = "SELECT COUNT(*) FROM (SELECT p FROM t GROUP BY p)"
    assert clinic.plan(sql, epsilon=1)["limits"]["max_rows"] == 1


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT SUM(x) AS v FROM t GROUP BY p",
        "SELECT x * ROW_NUMBER() OVER (PARTITION BY p) AS v FROM t",
        "SELECT LAG(x) OVER (PARTITION BY p ORDER BY g) AS v FROM t",
        "SELECT LEAST(GREATEST(1 / MIN(x * 0), -1), 1) AS v FROM t GROUP BY p",
        "SELECT ANY_VALUE(x) AS v FROM t GROUP BY p",
    ],
)
def test_the_order_of_the_rows_changes_no_total(rows):
    rng = np.random.default_rng(0)
    data = {"p": rng.integers(0, 40, 400), "x": rng.normal(0, 30, 400), "g": np.array(["a"] * 400)}
    found = []
    for order in np.arange(400), rng.permutation(400):
        columns = {"x": {"bounds": [-100, 100]}, "g": {"keys": ["a"]}}
        asked = table({name: each[order] for name, each in data.items()}, columns=columns)
        found.append(totals_of(asked, plan_of(asked, f"SELECT SUM(v) FROM ({rows})", epsilon=1)))
    assert found[0] == found[1]


def test_a_person_with_thirty_thousand_rows_on_each_side_is_thinned_before_the_join():
    p = np.repeat([1, 2, 3], [30_000, 2, 20])
    data = {"t": {"p": p}, "u": {"p": p}}
    asked = table(data, frames=True, columns={}, tables={"u": {"person": "p"}})
    sql = "SELECT COUNT(*) AS n FROM t JOIN u USING (p)"
    (row,) = asked.query(sql, epsilon=HUGE, max_rows=10**9).rows
    assert row["n"] == 1000**2 + 2**2 + 20**2  # every thirtieth row of the first


def test_a_chain_of_joins_does_not_compound_a_persons_few_rows():
    asked = table({"p": [1] * 8 + [2]}, columns={})
    joins = " ".join(f"JOIN t t{n} USING (p)" for n in range(11))  # which make 8^12 rows
    (row,) = asked.query(f"SELECT COUNT(*) AS n FROM t {joins}", epsilon=HUGE, max_rows=10**9).rows
    assert 2**18 < row["n"] <= 2**21
