"""Seeded tables, and random queries of them that plain DuckDB can run too."""

import math
import random
from datetime import date, datetime

import pyarrow as pa

COPIES = 5
"""Each person stands this often under other ids, so that every private key is chosen."""
WORDS = ["7", "-2.5", "1e1", "0x10", "true", "No", "2020-02-29", "21-3-4", "a%b", "a\\b", "É", "é"]
ODD_WORDS = {"w": ["", " a, b,,c\xa0", "ßİΣ", "a\U0001f600e\u0301", "a\0b"]}
"""A source would not give all of these as they are, but a function can."""
DAYS = [date(2020, 1, 1), date(2020, 2, 29), date(2020, 5, 31), date(2021, 1, 3)]
TIMES = [datetime(2020, 1, 30, 23), datetime(2020, 1, 31, 1, 2, 3, 450000), datetime(2020, 2, 2)]
TIMES += [datetime(2020, 2, 2, 12, 59, 59, 999999)]
CELLS = {
    "t": {
        "a": [-3, -1, 0, 1, 2, 3, 5],
        "b": [0, 1, 3, 7, 9],
        "x": [-2.5, -0.5, 0.0, 0.1, 0.3, 1.5, 2.5, 3.0, 7.25],
        "k": [1.0, 2.0, 3.0],
        "g": ["ant", "bee", "Cat"],
        "w": WORDS,
        "ok": [False, True],
        "d": DAYS,
        "ts": TIMES,
    },
    "u": {"b": [0, 1, 3], "fee": [0.0, 0.7, 4.5], "g": ["ant", "bee"]},
    "v": {"c": [1, 2]},
}
STRAYS = {
    "a": [-7, 40],
    "x": [-30.5, 99.0],
    "k": [1.5, 4.0],
    "g": ["dog"],
    "d": [date(2019, 12, 31), date(2030, 6, 1)],
    "ts": [datetime(1969, 12, 31, 23, 59, 59, 500000), datetime(2020, 2, 2, 13)],
}
"""Values outside the keys and the bounds."""
EXTREMES = {
    "a": [-(2**63), 2**63 - 1, 2**31],
    "x": [-math.inf, math.inf, 1.7e308, -1.7e308, 5e-324, -0.0],
    "k": [math.inf, 2.0**63],
    "g": ["\N{KELVIN SIGN}", "\\", "%" * 20, *ODD_WORDS["w"]],
    "w": ["nan", "-inf", "1e999", "9" * 40, "infinity", "5877642-06-25", "0001-01-01 (BC)", "\0"],
    "d": [date.min, date.max, date(1582, 10, 10)],
    "ts": [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 500000)],
}
LOOKUP = {"g": ["ant", "bee", "bee", "dog", None], "z": [1, 4, None, 2, 3]}
COLUMNS = {
    "a": {"type": "integer", "bounds": [-3, 5]},
    "b": {"type": "integer", "bounds": [0, 9]},
    "x": {"bounds": [-2.5, 7.25]},
    "k": {"keys": [1, 2, 3]},
    "g": {"keys": ["ant", "bee", "Cat"]},
    "w": {"type": "text"},
    "ok": {"type": "boolean"},
    "d": {"bounds": [DAYS[0], DAYS[-1]]},
    "ts": {"bounds": [TIMES[0], TIMES[-1]]},
}
TABLES = {
    "u": {
        "person": "p",
        "columns": {"b": COLUMNS["b"], "fee": {"bounds": [0, 4.5]}, "g": COLUMNS["g"]},
    },
    "v": {"person": "id", "columns": {"c": {"type": "integer", "keys": [1, 2]}}},
    "l": {"public": True, "columns": {"g": {"type": "text"}, "z": {"type": "integer"}}},
}
KINDS = {
    "t": {
        "number": "a b a b x x k",
        "text": "g w",
        "boolean": "ok",
        "date": "d",
        "time": "ts",
        "integer": "a b",
    },
    "u": {"number": "b fee", "text": "g"},
    "v": {"number": "c"},
    "l": {"number": "z", "text": "g"},
}


def tables(seed, more=None):
    """A sixth of the cells are NULL. The rest are within the bounds and keys, or from `more`."""
    rng, made = random.Random(seed), {"l": pa.table(LOOKUP)}
    for name, usual in CELLS.items():
        cells = {column: [*each, *(more or {}).get(column, ())] for column, each in usual.items()}
        people = [p for p in range(24) for _ in range(rng.randint(0, 3 if name == "t" else 2))]
        columns = {
            column: pa.array(
                [None if rng.random() < 1 / 6 else rng.choice(values) for _ in people] * COPIES,
                pa.array(values).type,
            )
            for column, values in cells.items()
        }
        ids = [100 * copy + p for copy in range(COPIES) for p in people]
        made[name] = pa.table({"id" if name == "v" else "p": ids, **columns})
    return made


# In a form, N, I, T, B, D and S stand for a number, an integer, a text, a boolean, a date and a
# timestamp, and the letters of CHOICES for a constant. Few have brackets of their own, so that
# precedence is tested too.
FORMS = {
    "number": """N + N|N - N|N * N|N * N|N / N|N / 2|N % N|N % 2|N % 0.4|N * 0.1|N * 0.5|N + 0.2
        |- N|ABS(N)|FLOOR(N)|CEIL(N)|MOD(N, 3)|LEAST(N, N)|GREATEST(N, N, N)|GREATEST(N, NULL)
        |COALESCE(N, N)|IFNULL(N, N)|NULLIF(N, N)|CASE WHEN B THEN N END
        |CASE WHEN B THEN N WHEN B THEN NULL ELSE N END|CASE N WHEN N THEN N ELSE N END
        |CAST(N AS INTEGER)|CAST(N * 0.5 AS BIGINT)|TRY_CAST(N * 50 AS TINYINT)
        |CAST(N AS DOUBLE)|(N)::INT|CAST(B AS INTEGER)|CAST(B AS DOUBLE)|TRY_CAST(T AS INTEGER)
        |TRY_CAST(T AS DOUBLE)|YEAR(D) % 100|QUARTER(D)|MONTH(D)|DAY(D)|DAYOFWEEK(D)|ISODOW(D)
        |EXTRACT(dow FROM D)|DATE_PART('month', D)|I|I|I|I|I|I|ROUND(N)|ROUND(N, R)
        |ROUND(N * 0.25, R)|TRUNC(N)|TRUNC(N * 0.37, R)|SQRT(N)|POWER(N, N)|POW(N, R)|(N) ^ 2
        |EXP(N)|LN(N)|LOG(N)|LOG10(N)|LOG2(N)|LOG(N, N)|N // N|PI()|IF(B, N, N)|EPOCH(S) % 1000
        |EXTRACT(EPOCH FROM (S) - (S)) % 1000|CAST(N AS FLOAT)|(N)::REAL * N
        |CAST(N AS DECIMAL(9, 1))|TRY_CAST(N * 3 AS DECIMAL(3, 2))|CAST(N AS NUMERIC)|N + '1'""",
    "boolean": """N = N|N = N|N <> N|N < N|N <= N|N > N|N >= N|T = T|T < T|D = D|D >= D|B = B
        |B < B|D < '2020-03-01'|B AND B|B OR B|NOT B|N IN (N, N)|N NOT IN (N, 1)
        |N NOT IN (N, NULL)|T IN (T, NULL)|D IN (D, '2020-01-01')|(B) IN (B)|N BETWEEN N AND N
        |N NOT BETWEEN N AND N|T LIKE P|T NOT LIKE P|T ILIKE P|T NOT ILIKE P|T LIKE T|N IS NULL
        |T IS NOT NULL|B IS NULL|B IS TRUE|B IS NOT TRUE|B IS FALSE|COALESCE(B, B)
        |GREATEST(B, B)|NULLIF(B, B)|CAST(N AS BOOLEAN)|TRY_CAST(T AS BOOLEAN)
        |N * 0.1 + 0.2 = 0.3|S < S|S = D|S >= '2020-01-31 01:02'|D <= '2020-02-29 10:00:00'
        |D > '2020-01-01 00:00'|CONTAINS(T, T)|STARTS_WITH(T, T)|ENDS_WITH(T, T)
        |T LIKE P ESCAPE E|T NOT ILIKE P ESCAPE E|N IS DISTINCT FROM N|T IS NOT DISTINCT FROM T
        |D IS DISTINCT FROM NULL|N = '3'|N < '0.3'|N IN ('1', 2)|(B) = 1|(B) <> 'true'|(B) < N
        |(B) IN (0, N)|1 = 1|N IN (L)|T NOT IN (W)""",
    "text": """COALESCE(T, T)|NULLIF(T, T)|LEAST(T, T)|CASE WHEN B THEN T ELSE T END
        |CASE T WHEN T THEN T END|CAST(N AS TEXT)|CAST(CAST(N AS BIGINT) AS TEXT)
        |CAST(B AS VARCHAR)|CAST(D AS TEXT)|CAST(S AS STRING)|CAST(T AS VARCHAR(1))|LOWER(T)
        |UPPER(T)|TRIM(T)|LTRIM(T)|RTRIM(T, T)|TRIM(BOTH T FROM T)|SUBSTRING(T, I, I)
        |SUBSTR(T, I)|SUBSTRING(T FROM 2 FOR 2)|LEFT(T, I)|RIGHT(T, I)|REPLACE(T, T, 'é{0}')
        |REPLACE(T, 'a', '')|CONCAT(T, I, B)|CONCAT(D, NULL, T)|T ¦ T|T ¦ I|SPLIT_PART(T, T, I)
        |SPLIT_PART(T, ',', I)|DAYNAME(D)|MONTHNAME(S)|STRFTIME(D, F)|STRFTIME(S, F)
        |CONCAT_WS('-', T, I, T)""",
    "date": """DATE_TRUNC('year', D)|DATE_TRUNC('quarter', D)|DATE_TRUNC('month', D)
        |DATE_TRUNC('week', D)|DATE_TRUNC('day', D)|CAST(D AS DATE)|COALESCE(D, D)
        |GREATEST(D, D)|NULLIF(D, D)|CASE WHEN B THEN D END|TRY_CAST(T AS DATE)|CAST(S AS DATE)
        |DATE(S)|DATE_TRUNC('week', S)|D + V|D - V|V + D|D + INTERVAL ((I) % 50) MONTH|D + 30
        |D - CAST((I) % 999 AS INT)|DATE_ADD(D, V)|LAST_DAY(D)|LAST_DAY(S)|MAKE_DATE(2020, I, I)
        |MAKE_DATE(YEAR(D), 2, 28)""",
}
INNER_FORMS = {
    "integer": """I + I|I * I|- I|I // I|I // 2|I % 3|SIGN(N)|ROUND(I * 5, -1)|LENGTH(T)
        |STRPOS(T, T)|POSITION(T IN T)|HOUR(S)|MINUTE(S)|SECOND(S)|EXTRACT(hour FROM D)
        |DAYOFYEAR(D)|WEEK(D)|ISOYEAR(D) - 2020|EXTRACT(doy FROM S)|(D) - (D)|DATE_DIFF(U, D, D)
        |DATE_DIFF(U, S, S)|DATEDIFF(U, D, S)|CAST(N AS INTEGER)|COALESCE(I, 0)""",
    "time": """DATE_TRUNC(U, S)|DATE_TRUNC(U, D)|S + V|S - V|S + INTERVAL 90 MINUTE
        |D - INTERVAL 1 SECOND|S - INTERVAL '1 month 2 days 3 hours'
        |S + INTERVAL ((I) % 999) HOUR|S + (I) % 9 * INTERVAL 1 YEAR|CAST(D AS TIMESTAMP)
        |COALESCE(S, D)|LEAST(S, S)|CASE WHEN B THEN S END""",
}
"""Of the kinds that a query does not group by."""
CONSTANTS = {
    "number": "0|1|2|3|-1|-2|10|0.1|0.3|0.5|2.5|-1.5|1.0|0.25|3e-1|2.5e0|0e0",
    "boolean": "TRUE|FALSE",
    "text": "'ant'|'bee'|'7'|'3'|'true'|'2020-01-01'|''|'a'|' É'",
    "date": "DATE '2020-02-29'|DATE '2021-01-01'",
    "integer": "0|1|2|3|-1|-2|10",
    "time": "TIMESTAMP '2020-01-31 12:00:00'|TIMESTAMP '2020-02-01'",
}
CHOICES = {
    "P": r"'%'|'_'|'a%'|'%e_'|'c__'|'a\%b'|'a\b'|'%\'|'é'|'2%'|'%a%_%b%'|'a!%b'|'%2_%2%9'",
    "E": r"'!'|'\'|''",
    "R": "0|1|2|3|-1",
    "U": "'year'|'quarter'|'month'|'week'|'day'|'hour'|'minute'|'seconds'",
    "V": "INTERVAL 30 DAY|INTERVAL '3' month|INTERVAL '1 year'|INTERVAL 1 MONTH|INTERVAL '-2 week'",
    "F": """'%Y-%m'|'%a %-d %b %y'|'%A, %B'|'%G-W%V-%u'|'%U %W %w %j'|'%H:%M'|'%-I %p'|'%x %Hh'
        |'%c.%f'|'{%S.%g} 100%%'""",
    "L": ", ".join(f"{at / 2 - 2:g}" for at in range(120)),
    "W": ", ".join(["'é'", "''", "'it''s'", "'a%b'", "'bee'", *(f"'{at}'" for at in range(120))]),
}
HOLES = {"N": "number", "I": "integer", "T": "text", "B": "boolean", "D": "date", "S": "time"}
JOINS = {
    "u": ["USING (p)", "USING (p, g)", "ON t.p = u.p", "ON u.p = t.p AND u.b <= t.b"],
    "v": ["ON t.p = v.id", "ON v.id = t.p AND c = t.k", "ON v.id = u.p"],
    "l": ["USING (g)", "ON t.g = l.g", "ON l.z = t.a + 1", "ON l.g = t.g AND z > t.a"],
}


class Writer:
    """Writes one query, or one expression."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = {"t": "t"}  # what the query calls each of its tables
        self.columns_used = 0

    def pick(self, options):
        options = options.split("|") if isinstance(options, str) else options
        chosen = self.rng.choice(options)
        return chosen.strip() if isinstance(chosen, str) else chosen

    def chance(self, of):
        return self.rng.random() < of

    def column(self, kind):
        self.columns_used += 1
        table = self.pick([each for each in self.names if kind in KINDS[each]])
        name = self.pick(KINDS[table][kind].split())
        shared = len(self.names) > 1 and name in "bg"
        name = self.pick([name] * 6 + [name.upper(), f'"{name}"'])
        return f"{self.names[table]}.{name}" if self.chance(0.93 if shared else 0.2) else name

    def cell(self, kind):
        """A column's value, as a constant."""
        name = self.pick(KINDS["t"][kind].split())
        value = self.rng.choice([*CELLS["t"][name], *ODD_WORDS.get(name, ())[:-1]])
        prefix = {"text": "", "date": "DATE ", "time": "TIMESTAMP "}.get(kind)
        return f"{value}{'e0' * (name in 'xk')}" if prefix is None else f"{prefix}'{value}'"

    def column_named(self, name):
        """As TABLE.COLUMN, if a table of the query has it."""
        found = [each for each in self.names if name in " ".join(KINDS[each].values()).split()]
        return found and f"{self.names[found[0]]}.{name}"

    def expression(self, kind, depth, leaf=None):
        if depth == 0:
            return (leaf or self.column)(kind) if self.chance(0.7) else self.pick(CONSTANTS[kind])
        form, parts = self.pick((FORMS | INNER_FORMS)[kind]).replace("¦", "||"), []
        for at, letter in enumerate(form):
            alone = not (form[at - 1 : at].isalpha() or form[at + 1 : at + 2].isalpha())
            if alone and letter in HOLES:
                inner = self.expression(HOLES[letter], self.rng.randrange(depth), leaf)
                letter = f"({inner})" if " " in inner and self.chance(0.7) else inner
            elif alone and letter in CHOICES:
                letter = self.pick(CHOICES[letter])
            parts.append(letter)
        return "".join(parts)

    def source(self):
        text = "t"
        if self.chance(0.2):
            self.names["t"] = self.pick("s|S")
            text += f" {self.names['t']}"
        for table in "uvl":
            if self.chance(0.22):
                on = self.pick(JOINS[table][: 2 if table == "v" and "u" not in self.names else 4])
                on = on.replace("t.", f"{self.names['t']}.")
                text += f" {self.pick('JOIN|LEFT JOIN')} {table} {on}"
                self.names[table] = table
        return text

    def aggregate(self):
        value = self.expression("number", self.rng.randrange(3))
        if self.chance(0.6 if "/" in value or "TRY" in value else 0.05):
            value = f"LEAST(GREATEST({value}, -20), 20)"
        if self.chance(0.25):
            counted = self.expression(self.pick(list(FORMS)), self.rng.randrange(2))
            return f"COUNT({self.pick([counted] * 3 + ['DISTINCT ' + self.names['t'] + '.p'])})"
        # No group has a number of rows that makes this fraction of them whole.
        form = self.pick("SUM({})|SUM({})|AVG({})|VARIANCE({})|VAR_POP({})|QUANTILE({}, 0.3137)")
        return form.format(value)

    def query(self):
        """Ties are broken, and groups without rows left out, so that it has one right answer."""
        source = self.source()
        kinds = [self.pick("number|number|number|text|boolean|date") for _ in range(2)]
        kinds = kinds[: self.pick([0, 1, 1, 2])]
        groups = [self.key(kind) for kind in kinds]
        values = ["COUNT(*)", *(self.aggregate() for _ in range(self.rng.randrange(3)))]
        # Most aliases clash with columns. Those of keys and counts are used again, by their kind.
        aliases = self.rng.sample(["a", "b", "k", "g", "x", "z", "n", "m"], len(groups + values))
        items = [f"{item} AS {alias}" for item, alias in zip(groups + values, aliases, strict=True)]
        sql = f"SELECT {', '.join(items)} FROM {source}"
        if self.chance(0.5):
            sql += f" WHERE {self.expression('boolean', self.rng.randint(1, 3))}"
        if not groups:
            return sql
        named = [
            self.pick([group] * 3 + [str(at + 1), f"({at + 1})", aliases[at]])
            for at, group in enumerate(groups)
        ]
        named = [] if self.chance(0.15) else named
        sql += f" GROUP BY {', '.join(named) or 'ALL'}"
        known = [
            *zip(kinds, aliases, strict=False),
            *((kind, f"({group})") for kind, group in zip(kinds, groups, strict=True)),
            ("number", "COUNT(*)"),
            ("number", aliases[len(groups)]),
        ]

        def leaf(kind):
            return self.pick([text for of, text in known if of == kind] or CONSTANTS[kind])

        sql += " HAVING COUNT(*) > 0"
        if self.chance(0.5):
            sql += f" AND ({self.expression('boolean', self.rng.randint(1, 2), leaf)})"
        # In an expression of ORDER BY, DuckDB allows no alias that an ungrouped column shares.
        keys = [text for text in named if text.isalpha()]
        known = [(of, text) for of, text in known if text in keys or not self.column_named(text)]
        if not named:  # nor any key, after GROUP BY ALL
            known = [("number", "COUNT(*)")]
        first = self.pick([self.pick(aliases[: len(groups) + 1]), f"- ({leaf('number')} + 1)"])
        first = self.pick([first, first, self.pick(known)[1], f"({len(groups) + 1})"])
        if first.strip('(")').lower() in aliases[len(groups) + 1 :]:  # noise would break its ties
            first = "COUNT(*)"
        ways = ["", " DESC", " NULLS FIRST", " DESC NULLS FIRST", " ASC NULLS LAST"]
        positions = map(str, range(1, len(groups) + 1))
        hidden = filter(None, map(self.column_named, keys))
        order = (each + self.rng.choice(ways) for each in (first, *positions, *hidden))
        sql += f" ORDER BY {', '.join(order)}"
        return sql + self.rng.choice(["", "", "", " LIMIT 3", " LIMIT 2 OFFSET 1"])

    def key(self, kind):
        """An expression with a column in it."""
        while True:
            self.columns_used = 0
            text = self.expression(kind, self.pick([0, 0, 1, 1, 2]))
            if self.columns_used:
                return text
