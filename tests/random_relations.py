"""Whole queries over `clinic`, drawn from a seed. Some mix people, and so must be refused.

Each has one answer in plain SQL, and noise too small to see cannot change it: no threshold is a
value that a total could have, and rows that tie in an order are alike in all that is selected.
"""

import itertools
import random
from typing import NamedTuple

IDS = ("person", "visit", "dose")
NUMBERS = ("small", "number")
KEYED = ("small", "ward", "truth")
TABLES = {
    "t": {"p": "person", "visit": "visit", "ward": "ward", "day": "day", "x": "number"}
    | {"n": "small"},
    "doses": {"dose": "dose", "of": "visit", "mg": "number"},
    "checks": {"dose": "dose", "ok": "truth"},
    "bills": {"who": "person", "fee": "number"},
    "wards": {"ward": "ward", "floor": "small", "beds": "number"},
    "floors": {"floor": "small", "wing": "ward"},
}  # fmt: skip
PUBLIC = ("wards", "floors")
NAMES = ("a", "b", "c", "k", "v", "x", "n", "p", "ward", "fee", "visit", "mg", "beds", "ok")
CONSTANTS = {
    "small": ("0", "1", "2", "-1"),
    "number": ("0", "2.5", "7", "30", "-4"),
    "ward": ("'east'", "'west'", "'old'"),
    "truth": ("TRUE", "FALSE"),
    "day": ("DATE '2024-04-01'", "DATE '2024-08-15'"),
}
FRAMES = (
    "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "ROWS UNBOUNDED PRECEDING",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "",
)


class Value(NamedTuple):
    sql: str
    kind: str
    """One of IDS or CONSTANTS, or after the noise a "count" or an "estimate"."""


class Rows(NamedTuple):
    """A table or a query, with its columns' names; or a FROM clause, with ways to write them."""

    sql: str
    values: list[Value]

    def of(self, *kinds):
        return [each for each in self.values if each.kind in kinds]


def query(seed, *, ties=False, ids=True):
    """With `ties`, windows and aggregates may have to pick among rows that differ. Without `ids`,
    each row of `t` is a person, and no other table is private."""
    writers = (_Writer(f"{seed} {attempt}", ties, ids) for attempt in itertools.count())
    return next(sql for sql in map(_Writer.statement, writers) if len(sql) < 1500)


class _Writer:
    def __init__(self, seed, ties, ids):
        self.random, self.ties, self.ids = random.Random(seed), ties, ids
        self.private = ("t", "t", "doses", "checks", "bills") if ids else ("t",)
        self.named, self.made = {}, 0
        self.unique = True
        """Whether the keys still tell the released rows apart."""

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, share):
        return self.random.random() < share

    def some(self, options, least, most):
        return self.random.sample(options, min(len(options), self.random.randint(least, most)))

    def statement(self):
        body = self.released(self.pick(0, 0, 1, 1, 2), self.pick(0, 1, 1, 2))
        sql = body.sql
        if self.chance(0.3) and "ORDER BY" not in sql.rpartition(")")[2]:
            sql += self.limited(body)
        named = ", ".join(f"{name} AS ({rows.sql})" for name, (rows, _) in self.named.items())
        return f"WITH {named} {sql}" if named else sql

    # Values of a row

    def value(self, rows, kind, depth=1):
        own = rows.of(*NUMBERS) if kind == "number" else rows.of(kind)
        if kind in IDS:
            if not own:
                return "NULL"
            one, other = self.pick(*own).sql, self.pick(*own).sql
            forms = f"COALESCE({one}, {other})", f"CASE WHEN {self.test(rows, 0)} THEN {one} END"
            return self.pick(*forms) if depth and self.chance(0.12) else one
        if kind == "truth" and not (own and self.chance(0.5)):
            return f"({self.test(rows, depth)})"
        if depth <= 0 or self.chance(0.55):
            return self.pick(*own).sql if own else self.pick(*CONSTANTS[kind])
        one, constant = self.value(rows, kind, depth - 1), self.pick(*CONSTANTS[kind])
        forms = [
            lambda: f"COALESCE({one}, {constant})",
            lambda: f"CASE WHEN {self.test(rows, depth)} THEN {one} END",
            lambda: f"CASE WHEN {self.test(rows, 0)} THEN {one} ELSE {constant} END",
            lambda: f"NULLIF({one}, {constant})",
        ]  # fmt: skip
        if kind == "number":
            forms += [
                lambda: f"({one} {self.pick('+', '-')} {self.value(rows, kind, depth - 1)})",
                lambda: f"({one} * {self.value(rows, 'small', 0)})",
                lambda: self.single_value(rows, depth - 1),
            ]
        if kind == "small":
            forms += [lambda: f"ABS({one})", lambda: f"QUARTER({self.value(rows, 'day', 0)})"]
        return self.pick(*forms)()

    def test(self, rows, depth=1):
        if depth > 0 and self.chance(0.4):
            return self.tested_subquery(rows, depth - 1)
        if depth > 0 and self.chance(0.3):
            both = self.test(rows, depth - 1), self.test(rows, depth - 1)
            return f"{self.pick('', '', 'NOT ')}({self.pick(' AND ', ' OR ').join(both)})"
        one, kind = self.pick(*rows.values)
        if kind in IDS or self.chance(0.12):
            return f"{one} IS {self.pick('NOT ', 'NOT ', '')}NULL"
        other, constants = self.value(rows, kind, 0), self.some(CONSTANTS[kind], 2, 2)
        return self.pick(
            f"{one} {self.pick('<', '<=', '>', '>=', '<>', '=')} {constants[0]}",
            f"{one} {self.pick('<', '>=', '<>')} {constants[0]}",
            f"{one} {self.pick('<', '>=', '=')} {other}",
            f"{one} {self.pick('', 'NOT ')}IN ({', '.join(constants)})",
        )

    def where(self, rows, depth, given=()):
        tests = [*given, *(self.test(rows, depth) for _ in range(self.pick(0, 0, 0, 1, 1, 2)))]
        return f" WHERE {' AND '.join(tests)}" if tests else ""

    # Subqueries in expressions

    def partner(self, rows, depth):
        """Other rows, and a value of each side to match. Now and then that would mix people."""
        for _ in range(8):
            public = self.chance(0.25 if self.ids else 0.95)
            other = self.aliased(self.public() if public else self.table(depth))
            kinds = ("ward", "small") if public or self.chance(0.04) else IDS
            if pairs := [(a.sql, b.sql) for a in rows.of(*kinds) for b in other.of(a.kind)]:
                return other, *self.pick(*pairs)
        return other, self.pick(*rows.values).sql, other.values[0].sql

    def tested_subquery(self, rows, depth):
        (inner, own, theirs), no = self.partner(rows, depth), self.pick("", "NOT ")
        if self.chance(0.4):
            return f"{own} {no}IN (SELECT {theirs} FROM {inner.sql}{self.where(inner, depth)})"
        tests = [f"{theirs} = {own}"]
        if self.chance(0.3):
            tests.append(f"{self.value(inner, 'number', 0)} > {self.value(rows, 'number', 0)}")
        rest = f"FROM {inner.sql}{self.where(inner, depth, tests)}"
        if self.chance(0.25):
            kind = self.pick(*NUMBERS, "ward")
            return f"{self.value(rows, kind, 0)} {no}IN (SELECT {self.value(inner, kind)} {rest})"
        return f"{no}EXISTS (SELECT {self.pick('1', '*')} {rest})"

    def single_value(self, rows, depth):
        inner, own, theirs = self.partner(rows, depth)
        value = self.exact_number(inner)
        forms = "{}", "{}", "COALESCE({}, 1)", "{} + 2", "{} + (SELECT MIN(floor) FROM floors)"
        value = self.pick(*forms).format(value)
        tests = [f"{theirs} = {own}"] * self.chance(0.92)
        return f"(SELECT {value} FROM {inner.sql}{self.where(inner, depth, tests)})"

    # Rows before the noise

    def declared(self, table):
        values = itertools.starmap(Value, TABLES[table].items())
        return Rows(table, [each for each in values if self.ids or each.kind not in IDS])

    def aliased(self, rows):
        self.made += 1
        alias, source = f"r{self.made}", f"({rows.sql})" if " " in rows.sql else rows.sql
        return Rows(f"{source} {alias}", [Value(f"{alias}.{n}", k) for n, k in rows.values])

    def selected(self, values, rest, word=""):
        names = self.random.sample(NAMES, len(values))
        items = ", ".join(f"{v.sql} AS {name}" for v, name in zip(values, names, strict=True))
        kinds = (each.kind for each in values)
        return Rows(f"SELECT {word}{items} FROM {rest}", list(map(Value, names, kinds)))

    def shared(self, stage, write):
        """Perhaps as a query of WITH, which may be used again."""
        earlier = [name for name, (_, its) in self.named.items() if its == stage]
        if earlier and self.chance(0.4):
            return Rows(name := self.pick(*earlier), self.named[name][0].values)
        rows = write()
        if not self.chance(0.35):
            return rows
        self.named[name := f"w{len(self.named)}"] = rows, stage
        return Rows(name, rows.values)

    def public(self):
        rows = self.declared(self.pick(*PUBLIC, "wards"))
        if self.chance(0.75):
            return rows
        rows = self.aliased(rows)
        if self.chance(0.5):
            found = self.selected(rows.values, rows.sql)
            return found._replace(sql=f"{found.sql} ORDER BY ALL DESC LIMIT 2")
        key = self.pick(*rows.of(*KEYED))
        return self.selected(
            [key, Value(self.exact_number(rows), "number")], f"{rows.sql} GROUP BY 1"
        )

    def table(self, depth):
        if depth <= 0 or self.chance(0.35):
            return self.declared(self.pick(*self.private))
        by_person = [self.reduced, self.reduced, self.windowed] * self.ids
        write = self.pick(self.mapped, self.united, *by_person)
        return self.shared("per person", lambda: write(depth - 1))

    def joined(self, depth):
        """FROM and WHERE."""
        rows, links = self.aliased(self.table(depth)), []
        for _ in range(self.pick(0, 0, 0, 1, 1, 2)):
            other, own, theirs = self.partner(rows, depth)
            values, on = rows.values + other.values, [f"{own} = {theirs}"]
            how = self.pick("JOIN", "LEFT JOIN", "LEFT JOIN", ",")
            if how == "," or links:  # a JOIN would bind more tightly than the comma before it
                rows, links = Rows(f"{rows.sql}, {other.sql}", values), links + on
                continue
            on += [self.test(Rows("", values), 0)] * self.chance(0.3)
            rows = Rows(f"{rows.sql} {how} {other.sql} ON {' AND '.join(on)}", values)
        return rows._replace(sql=rows.sql + self.where(rows, min(depth + 1, 2), links))

    def owner(self, rows):
        ids = rows.of(*IDS) if self.chance(0.96) else []
        return self.pick(*ids[:2] or rows.values)

    def extras(self, rows, least, most):
        kinds = [self.pick("number", "number", *KEYED, "day") for _ in range(most)]
        return [Value(self.value(rows, kind), kind) for kind in self.some(kinds, least, most)]

    def mapped(self, depth):
        rows = self.joined(depth)
        ids = [Value(self.value(rows, kind), kind) for _, kind in self.some(rows.of(*IDS), 1, 2)]
        word = "DISTINCT " * (self.ids and self.chance(0.3))
        found = self.selected(ids + self.extras(rows, 1, 3), rows.sql, word)
        return found._replace(sql=found.sql + " LIMIT 5" * self.chance(0.02))

    def reduced(self, depth):
        rows = self.joined(depth)
        keys = [self.owner(rows), *self.some(rows.of(*KEYED), 0, 1)]
        values = [self.exact(rows) for _ in range(self.pick(1, 2, 3))]
        by = ", ".join(each.sql for each in keys)
        if len(keys) > 1 and self.chance(0.25):
            by = f"{keys[0].sql}, ROLLUP ({keys[1].sql})"
        having = f" HAVING {self.exact_number(rows)} > 1.0137" * self.chance(0.2)
        return self.selected(keys + values, f"{rows.sql} GROUP BY {by}{having}")

    def exact(self, rows):
        if self.chance(0.6):
            return Value(self.exact_number(rows), "number")
        kind = self.pick(*CONSTANTS)
        x, by = self.value(rows, kind), self.value(rows, self.pick("number", "day"), 0)
        forms = [f"MIN({x})", f"MAX({x})"]
        forms += [f"{self.pick('FIRST', 'LAST')}({x} ORDER BY {by} {self.direction()}, {x})"]
        forms += [f"ANY_VALUE({x})", f"ARG_MAX({x}, {by})"] * self.ties
        forms += [f"BOOL_OR({x})", f"BOOL_AND({x})"] * (kind == "truth")
        forms += ["LEAST(COUNT(*), 3)"] * (kind == "small")
        return Value(self.pick(*forms), kind)

    def exact_number(self, rows):
        """Its values are those of floats that add up exactly, unless `ties` are allowed."""
        x, anything = self.value(rows, "number", self.pick(0, 1)), self.pick(*rows.values).sql
        forms = ["COUNT(*)", f"COUNT({anything})", f"COUNT(DISTINCT {anything})"]
        forms += [f"COUNT_IF({self.test(rows, 0)})"]
        forms += [f"{name}({x})" for name in ("SUM", "SUM", "MIN", "MAX", "MEDIAN")]
        forms += [f"{name}({x})" for name in ("AVG", "STDDEV", "VAR_POP")] * self.ties
        return self.pick(*forms) + self.filtered(rows)

    def filtered(self, rows):
        return f" FILTER (WHERE {self.test(rows, self.pick(0, 1))})" if self.chance(0.15) else ""

    def direction(self):
        return self.pick("ASC", "DESC", "ASC NULLS FIRST", "DESC NULLS LAST")

    def windowed(self, depth):
        rows = self.joined(depth)
        owner, values = self.owner(rows), self.some(rows.of(*CONSTANTS), 1, 3)
        own = Rows("", values := values or [Value("1", "small")])
        order = ", ".join(f"{v.sql} {self.direction()}" for v in values[: 1 if self.ties else None])
        by = ", ".join(each.sql for each in [owner, *self.some(own.of(*KEYED), 0, 1)])
        over, (x, kind) = f"OVER (PARTITION BY {by} ORDER BY {order}", self.pick(*values)
        number, frame = self.value(own, "number", 0), self.pick(*FRAMES)
        picking = self.pick("FIRST_VALUE", "LAST_VALUE", "MIN", "MAX")
        steps = self.pick("", ", 2", f", 1, {x}")
        calls = [
            Value(f"{self.pick('ROW_NUMBER()', 'RANK()', 'DENSE_RANK()')} {over})", "number"),
            Value(f"NTILE(2) {over})", "small"),
            Value(f"{self.pick('LAG', 'LEAD')}({x}{steps}) {over})", kind),
            Value(f"{picking}({x}) {over} {frame})", kind),
            Value(f"NTH_VALUE({x}, 2) {over} {FRAMES[0]})", kind),
            Value(f"{self.pick('SUM', 'COUNT')}({number}) {over} {frame})", "number"),
            Value(f"SUM({number}){self.filtered(own)} OVER (PARTITION BY {by})", "number"),
            Value(f"CUME_DIST() {over})", "number"),
        ]  # fmt: skip
        qualify = f" QUALIFY ROW_NUMBER() {over}) <= 2" * self.chance(0.25)
        return self.selected([owner, *values, *self.some(calls, 1, 2)], rows.sql + qualify)

    def united(self, depth):
        first = self.mapped(depth)
        for _ in range(5):
            rows = self.joined(depth)
            if rows.of(first.values[0].kind):
                break
        values = [
            Value("NULL" if self.chance(0.08) else self.value(rows, kind), kind)
            for _, kind in first.values
        ]
        second = self.selected(values, rows.sql)
        return first._replace(
            sql=f"({first.sql}) UNION{self.pick(' ALL', ' ALL', '')} {second.sql}"
        )

    # Released rows

    def measured(self, depth):
        """Only groups with rows are kept, and no aggregate is NULL, as DuckDB has no others."""
        rows = self.joined(depth)
        kinds = [each.kind for each in self.some(rows.of(*KEYED), 0, 2)]
        keys = list({self.value(rows, kind): kind for kind in kinds}.items())
        subtotals = keys and self.chance(0.25)
        values = [self.estimate(rows, subtotals) for _ in range(self.pick(1, 2))]
        by = ", ".join(key for key, _ in keys)
        if subtotals:
            by = self.pick(f"ROLLUP ({by})", f"CUBE ({by})", f"GROUPING SETS (({by}), ())")
            keys.append((f"GROUPING({', '.join(key for key, _ in keys)})", "small"))
        elif keys:
            by = self.pick(by, ", ".join(str(at + 1) for at in range(len(keys))))
        rest = f"{rows.sql}{f' GROUP BY {by}' * bool(keys)} HAVING COUNT(*) > 0.5"
        return self.selected([*(Value(*each) for each in keys), *values], rest)

    def estimate(self, rows, additive):
        x, anything = f"COALESCE({self.value(rows, 'number')}, 1)", self.pick(*rows.values).sql
        counts = ["COUNT(*)", f"COUNT({anything})"]
        counts += [f"COUNT(DISTINCT {each.sql})" for each in rows.of(*IDS)[:1] if not additive]
        if self.chance(0.45):
            return Value(self.pick(*counts) + self.filtered(rows), "count")
        return Value(self.pick(f"SUM({x})", f"AVG({x})", f"SUM({x}) / COUNT(*)"), "estimate")

    def released(self, steps, depth):
        if steps == 0:
            return self.measured(depth)
        rows = self.aliased(self.shared("released", lambda: self.released(steps - 1, depth)))
        write = self.pick(self.worked_out, self.ranked, self.summed_up, self.matched, self.stacked)
        return write(rows)

    def noisy(self, rows):
        return self.pick(*rows.of("count", "estimate")).sql

    def threshold(self, rows):
        return f"{self.noisy(rows)} {self.pick('>', '>', '<')} {self.pick(1.4137, 3.4137, 20.4137)}"

    def order(self, rows):
        return ", ".join(f"{each.sql} {self.direction()}" for each in rows.of(*KEYED))

    def limited(self, rows):
        keys = [
            f"{at + 1} {self.direction()}" for at, v in enumerate(rows.values) if v.kind in KEYED
        ]
        if not keys or not self.unique:
            return ""
        return f" ORDER BY {', '.join(keys)}{self.pick('', ' LIMIT 3', ' LIMIT 2 OFFSET 1')}"

    def worked_out(self, rows):
        a, b = self.noisy(rows), self.noisy(rows)
        value = self.pick(
            f"{a} - 2 * {b}",
            f"{a} / (ABS({b}) + 1)",
            f"CASE WHEN {self.threshold(rows)} THEN {a} END",
            f"{a} - (SELECT MAX(beds) FROM wards)",
            f"{a} + (SELECT COUNT(*) FROM t)",
        )
        tests = [self.threshold(rows)] * self.chance(0.5)
        if (keys := rows.of(*KEYED)) and self.chance(0.4):
            tests.append(self.test(Rows("", keys), 0))
        where = f" WHERE {' AND '.join(tests)}" * bool(tests)
        found = self.selected([*keys, Value(value, "estimate")], rows.sql + where)
        return (
            found._replace(sql=f"({found.sql}{self.limited(found)})") if self.chance(0.3) else found
        )

    def ranked(self, rows):
        x, keys = self.noisy(rows), rows.of(*KEYED)
        by = "".join(f"PARTITION BY {each.sql}" for each in self.some(keys, 0, 1))
        calls = [f"{self.pick('SUM', 'AVG', 'MAX', 'COUNT')}({x}) OVER ({by})"]
        calls += [f"RANK() OVER ({by} ORDER BY FLOOR({v.sql} + 0.5))" for v in rows.of("count")]
        if keys and self.unique:
            over = f"OVER ({by} ORDER BY {self.order(rows)}"
            calls += [f"{x} - LAG({x}) {over})", f"SUM({x}) {over} {self.pick(*FRAMES)})"]
        qualify = f" QUALIFY {self.pick(*calls)} > 1.4137" * self.chance(0.3)
        return self.selected([*keys, Value(self.pick(*calls), "estimate")], rows.sql + qualify)

    def summed_up(self, rows):
        keys = self.some(rows.of(*KEYED), 0, 1)
        name = self.pick("SUM", "AVG", "MIN", "MAX", "COUNT", "MEDIAN", "VAR_POP")
        where = f" WHERE {self.threshold(rows)}" * self.chance(0.4)
        by = "".join(f" GROUP BY {self.pick(k.sql, f'ROLLUP ({k.sql})')}" for k in keys)
        self.unique &= "ROLLUP" not in by
        values = [Value(f"{name}({self.noisy(rows)})", "estimate"), Value("COUNT(*)", "count")]
        return self.selected(keys + values, rows.sql + where + by)

    def matched(self, rows):
        released = self.chance(0.5)
        other = self.shared("released", lambda: self.measured(0)) if released else self.public()
        other = self.aliased(other)
        pairs = [f"{a.sql} = {b.sql}" for a in rows.of(*KEYED) for b in other.of(a.kind)]
        on, x = (
            self.pick(*pairs or ["TRUE"]),
            self.pick(*other.of("count", "estimate", *NUMBERS)).sql,
        )
        keys, own = rows.of(*KEYED), self.noisy(rows)
        if self.chance(0.3):
            exists = f"{self.pick('', 'NOT ')}EXISTS (SELECT 1 FROM {other.sql} WHERE {on})"
            return self.selected([*keys, Value(own, "estimate")], f"{rows.sql} WHERE {exists}")
        if self.chance(0.25):
            value = f"{own} + (SELECT {self.pick('SUM', 'COUNT')}({x}) FROM {other.sql} WHERE {on})"
            return self.selected([*keys, Value(value, "estimate")], rows.sql)
        sides, self.unique = self.some([rows.sql, other.sql], 2, 2), False
        rest = f"{sides[0]} {self.pick('JOIN', 'LEFT JOIN')} {sides[1]} ON {on}"
        return self.selected([*keys, Value(f"{own} + COALESCE({x}, 0)", "estimate")], rest)

    def stacked(self, rows):
        keys, self.unique = rows.of(*KEYED), False
        first = self.selected([*keys, Value(self.noisy(rows), "estimate")], rows.sql)
        labels = [self.pick("NULL", *CONSTANTS[kind]) for _, kind in keys]
        source = self.pick(*self.private, "wards")
        second = f"SELECT {', '.join([*labels, 'COUNT(*)'])} FROM {source}"
        return first._replace(sql=f"{first.sql} UNION ALL {second}")
