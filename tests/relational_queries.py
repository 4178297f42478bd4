"""Queries over `clinic` that use each relation. Every group of each has rows."""

BY_PERSON = "SELECT p, {} AS v FROM t GROUP BY p"
OVER = "SELECT {} OVER (PARTITION BY p ORDER BY day {}) AS v FROM t"


def summary(rows):
    return f"SELECT COUNT(*) AS rows, COUNT(v) AS known, SUM(v) AS total FROM ({rows})"


BEFORE_THE_NOISE = [
    "WITH a AS (SELECT * FROM t WHERE n > 0), b (w, y) AS (SELECT ward, x * 2 FROM a) "
    "SELECT w, SUM(y) FROM b GROUP BY w",
    "SELECT COUNT(*), SUM(fee), COUNT(DISTINCT who) FROM bills",
    "SELECT ok, COUNT(*) FROM checks GROUP BY ok",
    "SELECT ward, SUM(mg), COUNT(DISTINCT of), COUNT(DISTINCT visit) FROM doses "
    "JOIN t ON of = visit GROUP BY ward",
    "SELECT wing, COUNT(ok) FROM floors f, checks c, wards w, doses d, t "
    "WHERE c.dose = d.dose AND visit = of AND w.ward = t.ward AND f.floor = w.floor GROUP BY 1",
    "SELECT COUNT(*), COUNT(b.p), SUM(b.x) FROM t a LEFT JOIN t b ON a.p = b.p AND b.day > a.day",
    "SELECT COUNT(*), SUM(one) FROM t LEFT JOIN (SELECT who, 1 AS one FROM bills) ON who = p",
    "SELECT COUNT(*) FROM t LEFT JOIN doses ON of = visit WHERE of IS NULL",
    "SELECT COUNT(*) FROM t, bills WHERE (p = who AND n > 0) OR (p = who AND fee > 25)",
    "SELECT COUNT(*) FROM t WHERE p IN (SELECT who FROM bills WHERE fee > 20)",
    "SELECT COUNT(*) FROM bills WHERE who NOT IN (SELECT DISTINCT p FROM t WHERE n = 1)",
    "SELECT COUNT(*) FROM t WHERE NOT EXISTS (SELECT 1 FROM doses WHERE of = visit AND mg > n)",
    "SELECT EXISTS (SELECT * FROM bills WHERE who = p) AS billed, COUNT(*) FROM t GROUP BY 1",
    "SELECT SUM(CASE WHEN visit IN (SELECT of FROM doses) THEN x END) FROM t",
    "SELECT ward NOT IN (SELECT ward FROM wards WHERE floor = 1), COUNT(*) FROM t GROUP BY 1",
    "SELECT COUNT(*) FROM t WHERE ward NOT IN (SELECT wing FROM floors) OR n = 1",
    "SELECT COUNT(*) FROM t a WHERE n NOT IN (SELECT x FROM t b WHERE b.p = a.p)",
    "SELECT COUNT(*) FROM t WHERE visit IN (SELECT of FROM doses GROUP BY of HAVING SUM(mg) > 9)",
    "SELECT COUNT(*) FROM t a WHERE day = (SELECT MIN(day) FROM t b WHERE b.p = a.p)",
    "SELECT COUNT(*) FROM t WHERE (SELECT COUNT(*) FROM doses WHERE of = visit) = 0",
    "SELECT COUNT(*) FROM t WHERE x > (SELECT AVG(beds) FROM wards)",
    "SELECT SUM((SELECT beds FROM wards w WHERE w.ward = t.ward)) FROM t",
    "SELECT COUNT(*) FROM t JOIN (SELECT ward FROM wards ORDER BY beds DESC LIMIT 2) USING (ward)",
    "SELECT kind, SUM(v), COUNT(DISTINCT p) FROM (SELECT p, 'x' AS kind, x AS v FROM t "
    "UNION ALL SELECT who, 'fee', fee FROM bills) GROUP BY kind",
    "SELECT COUNT(*) FROM (SELECT p FROM t UNION SELECT who FROM bills)",
    "SELECT COUNT(*) FROM (SELECT DISTINCT p, ward FROM t)",
    "SELECT k, COUNT(*) FROM (SELECT p, COUNT(*) AS k FROM t GROUP BY p) WHERE k <= 4 GROUP BY k",
    "SELECT COUNT(*) FILTER (WHERE n > 0) AS a, AVG(x) FILTER (n < 0) AS b, COUNT_IF(x > 9) FROM t",
    "SELECT ward, COUNT(DISTINCT CASE WHEN n > 1 THEN p END) FROM t GROUP BY ward",
    "SELECT COUNT(DISTINCT n) AS a, COUNT(DISTINCT x) AS b, COUNT(DISTINCT day) FROM t",
    "SELECT AVG(v), MEDIAN(v) FROM (" + BY_PERSON.format("SUM(n + 3)") + ")",
    "SELECT CORR(x, n), COVAR_SAMP(x, n), COVAR_POP(n, x), REGR_SLOPE(x, n), "
    "REGR_INTERCEPT(x, n) FROM t",
    "SELECT SUM(n) FROM t WHERE TRUE AND n BETWEEN -1 AND 2",
    "SELECT SUM(n) FROM (SELECT * FROM t QUALIFY RANK() OVER (PARTITION BY p ORDER BY n) = 1)",
    "SELECT SUM(v) FROM (SELECT x, LAG(x) OVER w AS v FROM t "
    "WINDOW w AS (PARTITION BY p ORDER BY day)) WHERE x > 90",
    "SELECT COUNT(*) FROM t WHERE (SELECT COUNT(*) FROM doses WHERE of = visit GROUP BY ALL) = 0",
    "SELECT SUM(x) FROM (SELECT * EXCLUDE (a.x) FROM t a JOIN t b USING (visit))",
    "SELECT (SELECT MAX(floor) FROM wards w WHERE w.ward = t.ward), COUNT(*) FROM t GROUP BY 1",
    "SELECT COUNT(*) FROM t WHERE (SELECT COUNT_IF(fee > 9) FROM bills WHERE who = p) = 0",
    "SELECT COUNT(v) FROM (" + BY_PERSON.format("REGR_INTERCEPT(x, n)") + ")",
    "SELECT SUM(k + 1) FROM t, (SELECT COUNT(*) AS k FROM wards WHERE floor > 5)",
    "SELECT COUNT(*) FROM (SELECT x / 3 AS y, AVG(CASE WHEN n > 9 THEN 1e6 ELSE x / 3 END) "
    "OVER (PARTITION BY visit) AS m FROM t) WHERE y = m",
    *(
        summary(BY_PERSON.format(each))
        for each in [
            "SUM(x)", "AVG(x)", "COUNT(x)", "COUNT(DISTINCT ward)", "MAX(x) - MIN(n)", "MEDIAN(x)",
            "QUANTILE_DISC(x, 0.3)", "STDDEV(x)", "VAR_POP(n)", "ARG_MAX(x, day)",
            "FIRST(x ORDER BY day)", "LAST(n ORDER BY day)", "CAST(BOOL_OR(x > 50) AS INTEGER)",
            "COVAR_POP(x, n)", "MONTH(MIN(day))",
            "CAST(SUM(0.1) = 0.3 AS INTEGER)", "SUM(x) FILTER (WHERE n > 0)",
        ]
    ),
    *(
        summary(OVER.format(each, frame))
        for each, frame in [
            ("ROW_NUMBER()", "DESC"), ("NTILE(2)", ""), ("CUME_DIST()", ""), ("LEAD(n, 2, 0)", ""),
            ("SUM(x)", ""), ("AVG(x)", "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING"),
            ("COUNT(*)", "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING"), ("FIRST_VALUE(x)", ""),
            ("LAST_VALUE(n)", "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
        ]
    ),
]  # fmt: skip

COUNTS = "SELECT ward, n, COUNT(*) AS k, SUM(x) AS s FROM t WHERE ward IS NOT NULL GROUP BY 1, 2"

AFTER_THE_NOISE = [
    "SELECT ward, 100.0 * SUM(x) / COUNT(*), -AVG(n), 'all' AS label FROM t GROUP BY ward",
    "SELECT n, COUNT(*) / SUM(COUNT(*)) OVER (), SUM(SUM(x)) OVER (ORDER BY n), "
    "COUNT(*) - LAG(COUNT(*)) OVER (ORDER BY n) FROM t GROUP BY n ORDER BY n",
    "SELECT n, RANK() OVER (ORDER BY SUM(x) DESC) AS place FROM t GROUP BY n QUALIFY place <= 3",
    "SELECT n, SUM(COUNT(*)) OVER () FROM t GROUP BY n HAVING SUM(x) > 900",
    f"SELECT ward, MAX(s), AVG(k), COUNT(*), ARG_MAX(n, s) FROM ({COUNTS} HAVING k > 0) "
    "GROUP BY ward",
    f"SELECT COUNT(*), SUM(s) FROM ({COUNTS} HAVING k > 7.5)",
    f"SELECT COUNT(*), SUM(s) FROM ({COUNTS} HAVING k > 1000)",
    f"SELECT SUM(k) FROM ({COUNTS} ORDER BY s DESC LIMIT 5)",
    f"WITH c AS ({COUNTS}) SELECT ward, n FROM c WHERE s = (SELECT MAX(s) FROM c)",
    f"SELECT ward, n, s / beds FROM wards JOIN ({COUNTS}) USING (ward) WHERE n > 2",
    f"SELECT ward, s FROM ({COUNTS}) WHERE n = 0 "
    "AND ward IN (SELECT ward FROM wards WHERE floor = 1)",
    "SELECT floor, c.k FROM floors LEFT JOIN (SELECT n, COUNT(*) AS k FROM t WHERE n < 3 "
    "GROUP BY n) c ON n = floor ORDER BY 1",
    "SELECT COUNT(*) / (SELECT COUNT(*) FROM bills) FROM t",
    "SELECT 'visits' AS what, COUNT(*) FROM t UNION ALL SELECT 'doses', COUNT(*) FROM doses "
    "ORDER BY 1",
    "SELECT ward, n > 0, COUNT(*), AVG(x), STDDEV(x), GROUPING(ward, n > 0) FROM t "
    "GROUP BY ROLLUP (ward, n > 0)",
    "SELECT ward, n > 0, SUM(x) / COUNT(*) FROM t GROUP BY CUBE (1, 2)",
    "SELECT ward, n, SUM(x) FROM t WHERE n <> 0 GROUP BY GROUPING SETS ((ward), (n), ())",
    f"SELECT ward, SUM(k) FROM ({COUNTS}) GROUP BY ROLLUP (ward)",
    "SELECT COUNT(*) FROM t GROUP BY GROUPING SETS (CUBE (n > 0, x IS NULL), (ward, n > 0), ())",
    f"SELECT COUNT(*), MAX(s) FROM ({COUNTS}) WHERE n > 100",
    "SELECT n, COUNT(*) FROM t GROUP BY n QUALIFY RANK() OVER (ORDER BY n) > 1 "
    "ORDER BY RANK() OVER (ORDER BY n) % 3, n",
    "WITH a0 AS (SELECT COUNT(*) AS k FROM t), "
    + ", ".join(f"a{n + 1} AS (SELECT 9 * k / (k + 1) AS k FROM a{n})" for n in range(16))
    + " FROM a16",
    f"SELECT DISTINCT ward FROM ({COUNTS}) ORDER BY ward DESC",
    "SELECT n, COUNT(*) FROM t GROUP BY n ORDER BY ALL DESC OFFSET 1 FETCH FIRST 2 ROWS ONLY",
    "SELECT ward, n, COUNT(*) FROM t WHERE (ward = 'east' AND n = 1) OR (ward = 'west' AND n = 2) "
    "GROUP BY ALL",
    "SELECT DATE_TRUNC('month', day), COUNT(*) FROM t WHERE day >= '2024-03-01' "
    "AND day < '2024-06-01' GROUP BY 1",
    'SELECT "main"."t"."ward", COUNT(*) FROM "main"."t" WHERE ward LIKE \'%st\' GROUP BY 1',
]


def summed(values, rest):
    """Each value has a weight of its own in one total, as a measure takes Spark a while."""
    items = ", ".join(f"{each} AS v{at}" for at, each in enumerate(values))
    parts = (f"{at + 1} * LEAST(GREATEST(v{at}, -9), 101)" for at in range(len(values)))
    return f"SELECT SUM({' + '.join(parts)}) FROM (SELECT {items} {rest})"


EVERY_NODE = {
    "joins": (
        "SELECT ok, SUM(COALESCE(mg, 1) + COALESCE(beds, 2)) FROM t "
        "LEFT JOIN doses d ON of = visit AND mg < x JOIN checks c ON c.dose = d.dose "
        "LEFT JOIN (SELECT * FROM wards ORDER BY beds DESC LIMIT 2) USING (ward) GROUP BY ok"
    ),
    "subqueries": (
        "SELECT ward NOT IN (SELECT wing FROM floors WHERE floor = n) AS other, COUNT(*) FROM t "
        "WHERE p IN (SELECT who FROM bills WHERE fee > 0) "
        "AND NOT EXISTS (SELECT 1 FROM doses WHERE of = visit AND mg < n) "
        "AND (visit IN (SELECT of FROM doses) OR x > (SELECT AVG(beds) FROM wards)) GROUP BY 1"
    ),
    "unions": (
        "SELECT COUNT(id), SUM(v) FROM (SELECT p, CASE WHEN n > 0 THEN visit END AS id, x AS v "
        "FROM t UNION SELECT who, NULL, fee FROM bills)"
    ),
    "aggregates": summed(
        [
            "COUNT(x)", "COUNT(DISTINCT x)", "SUM(x)", "SUM(n)", "AVG(x)", "MIN(x)",
            "MEDIAN(x)", "QUANTILE_CONT(x, 0.3)", "QUANTILE_DISC(x, 0.7)", "STDDEV(x)",
            "1 / MAX(x * 0)", "ARG_MAX(x, day)", "LAST(n ORDER BY x)",
            "CAST(BOOL_AND(n > 0) AS INTEGER)",
        ],
        "FROM t GROUP BY p, ROLLUP (ward)",
    ),
    "windows": summed(
        [
            *(f"{each} OVER w" for each in [
                "ROW_NUMBER()", "RANK()", "DENSE_RANK()", "PERCENT_RANK()", "CUME_DIST()",
                "NTILE(3)", "LAG(x)", "LEAD(x, 2, n)", "FIRST_VALUE(x)", "SUM(x)",
            ]),
            "LAST_VALUE(x) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
            "NTH_VALUE(x, 2) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
            "AVG(x) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)",
            "MIN(x) OVER (w RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
            "COUNT(x) OVER (PARTITION BY p, x)",
            "MAX(x) OVER (PARTITION BY p ROWS UNBOUNDED PRECEDING)",
        ],
        "FROM t WINDOW w AS (PARTITION BY p ORDER BY n DESC NULLS FIRST)",
    ),
}  # fmt: skip
"""Together they use every node, call and frame. Rows tie, so plain SQL has several answers."""
