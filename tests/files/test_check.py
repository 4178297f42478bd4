"""What the check refuses, for free, and what it lets pass. The tables are simulated."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from files_kit import saved, written
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import spent, table, values

import reticent as rt

SQL = "SELECT COUNT(*), SUM(x) FROM t"
COLUMNS = {"g": {"keys": ["a", "b"]}, "x": {"bounds": [0, 1000]}}
HEADER = ["p", "g", "x"]
ROWS = [[1001 + at // 3, "ab"[at // 15], (at * 37) % 90 + 0.5] for at in range(30)]
TOTAL = sum(row[2] for row in ROWS)


@pytest.fixture
def source(tmp_path):
    def opened(rows, header=HEADER, **changes):
        file = saved(tmp_path / "t.csv", written([header, *rows]))
        return table(source=file, **{"columns": COLUMNS} | changes)

    return opened


def refusal(opened, sql=SQL):
    with pytest.raises(rt.DataError, match=r"^\(private\)") as caught:
        opened.query(sql, epsilon=0.5)
    assert opened.history() == []
    return str(caught.value)


def with_subtotals(label, by=0, amounts=True):
    rows = []
    for key in dict.fromkeys(row[by] for row in ROWS):
        own = [row for row in ROWS if row[by] == key]
        total = ["", "", sum(row[2] for row in own) if amounts else ""]
        total[by] = label.format(key)
        rows += [*own, total]
    return rows


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "{} Ergebnis", "{} 汇总", "{}-sum"])
def test_subtotals_of_people(source, label):
    assert "t.csv, lines 5, 9, 13" in refusal(source(with_subtotals(label)))
    both = [*with_subtotals(label), ["Gesamtergebnis", "", TOTAL]]
    assert "total" in refusal(source(both))


@pytest.mark.parametrize("label", ["{} Total", "Total for {}"])
def test_subtotals_are_known_by_their_ids_where_no_number_is_declared(source, label):
    opened = source(with_subtotals(label, amounts=False), columns={})
    assert "10 rows" in refusal(opened, "SELECT COUNT(*) FROM t")


@pytest.mark.parametrize("label", ["Summe", "All", "Total (3 visits)", "合計", "9999"])
@pytest.mark.parametrize("g", ["", "a"])
@pytest.mark.parametrize("first", [False, True])
def test_a_total_in_any_language(source, label, g, first):
    total = [[label, g, TOTAL]]
    rows = total + ROWS if first else ROWS + total
    assert f"t.csv, line {2 if first else 32}" in refusal(source(rows))


@pytest.mark.parametrize(
    "total", [["Total", "", TOTAL], ["", "Insgesamt", TOTAL], ["", "a", TOTAL]]
)
def test_a_total_where_each_row_is_a_person(source, total):
    assert "line 32" in refusal(source([*ROWS, total], one_row_per_person=True))


def test_subtotals_of_groups_where_each_row_is_a_person(source):
    rows = with_subtotals("{} Ergebnis", by=1)
    assert "lines 17, 33" in refusal(source(rows, one_row_per_person=True))


@pytest.mark.parametrize(
    "footer",
    [
        [[], ["Source: the clinic's register", "", ""]],
        [["* provisional", "", ""]],
        [[], ["Mean", "", 45.2], ["Count", "", 30]],
        [["Durchschnitt", "a", round(TOTAL / 30, 1)]],
        [[], ["2024-01-31", "", ""]],
    ],
)
def test_footnotes_and_summaries(source, footer):
    assert "summary or a footnote" in refusal(source(ROWS + footer))
    if not footer[0]:
        assert "summary or a footnote" in refusal(source(ROWS + footer, one_row_per_person=True))


@pytest.mark.parametrize("after", [[["Mean", "a", 45.2]], [[], ["Source: the register", "", ""]]])
@pytest.mark.parametrize("changes", [{"one_row_per_person": True}, {}])
def test_a_total_with_other_rows_after_it_and_no_odd_cell(source, after, changes):
    rows = [[f"Name {'abcdefghij'[row[0] % 10]}", *row[1:]] for row in ROWS]
    opened = source([*rows, ["In all", "a", TOTAL], *after], columns={"x": COLUMNS["x"]}, **changes)
    assert "line 32" in refusal(opened)


@pytest.mark.parametrize("label", ["Q{}", "{}", "{}集計"])
@pytest.mark.parametrize("flaw", [None, (0, ""), (2, "oops")])
def test_subtotals_that_look_like_people_beside_a_flawed_row(source, label, flaw):
    rows = [[row[0], "a", row[2]] for row in with_subtotals(label)]
    if flaw:
        rows[-2][flaw[0]] = flaw[1]
    assert "lines 5, 9, 13" in refusal(source(rows))


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ["jsmith", "a", 7]],
        [*ROWS, ["TMP 17", "a", 7], ["TMP 18", "b", 9]],
        [*([f"user{row[0]}", *row[1:]] for row in ROWS), ["zoe", "", 7]],
        [[at, "a", x] for at, x in enumerate([0] * 194 + [1] * 5 + [5])],
        [[at, "a", 12.5 + at // 2] for at in range(60)],
        [[at, "a", 15.625 * 2 ** (at // 2)] for at in range(12)],
        [[at, "a", x] for at, x in enumerate([315, -20, -100, 45, -90, -80, -70])],
        [[at // 3, "a", 1 + at % 3] for at in range(600)],
    ],
)
def test_people_who_only_look_odd(source, rows):
    assert values(source(rows), "SELECT COUNT(*) FROM t") == [(len(rows),)]


def test_totals_that_are_few_or_spoilt(source):
    three = [["Ann", "a", 10], ["Bo", "a", 25], ["Cy", "a", 40], ["Summe", "a", 75]]
    assert "line 5" in refusal(source(three, one_row_per_person=True))
    halves = [[row[0] or f"Sum {row[1]}", "a", row[2]] for row in with_subtotals("{}", by=1)]
    halves[0][2] = "oops"
    assert "lines 17, 33" in refusal(source(halves))
    many = [[at, "a", at % 7 + 1] for at in range(5000)]
    parts = [["", "a", sum(row[2] for row in part)] for part in (many[:2400], many[2400:])]
    rows = [*many[:2400], parts[0], *many[2400:], parts[1], [0, "a", 0]]
    assert "may be a total" in refusal(source(rows, one_row_per_person=True))


def test_a_line_after_every_row_is_no_gap_and_a_lookup_may_have_totals(source):
    spaced = [each for row in [*ROWS, [1, "a", ""]] for each in (row, [])]
    assert values(source(spaced, one_row_per_person=True), SQL) == [(31, TOTAL)]
    lookup = {"g": [*"abcdef", "all"], "n": [10, 20, 30, 40, 50, 60, 210]}
    columns = {"g": {"type": "text"}, "n": {"type": "number"}}
    data = {"t": {"p": [1], "g": ["b"]}, "u": lookup}
    opened = table(data, frames=True, tables={"u": {"public": True, "columns": columns}})
    assert values(opened, "SELECT SUM(n) FROM t JOIN u USING (g)") == [(20,)]


@pytest.mark.parametrize(
    ("encoding", "cell"),
    [("iso2022_jp", b"x\x1b(J"), ("unicode_escape", b"x\\n9,a"), ("utf-7", b"+AAo-9,a")],
)
def test_an_escape_never_reaches_into_another_row(tmp_path, encoding, cell):
    policy = {"columns": {"g": {"keys": ["a~b"]}}, "read": {"encoding": encoding}}
    header, rows = b"p,g\n", "2,a~b\n3,日本\n4,a~b\n".encode(encoding).replace(b"\\n", b"\n")
    sql = "SELECT COUNT(*) FROM t WHERE g = 'a~b'"
    assert values(table(source=saved(tmp_path / "t.csv", header + rows), **policy), sql) == [(2,)]
    file = saved(tmp_path / "t.csv", header + b"1," + cell + b"\n" + rows)
    assert "beyond its row" in refusal(table(source=file, **policy), sql)


def test_the_refusal_is_the_same_for_any_query_and_its_remedies_work(source):
    rows = [*ROWS, ["Summe", "", TOTAL]]
    assert refusal(source(rows)) == refusal(source(rows), "SELECT COUNT(*) FROM t")
    assert values(source(rows, read={"missing": ["Summe"]}), SQL) == [(30, TOTAL)]
    assert values(source(rows, read={"accept": ["odd rows"]}), SQL) == [(31, TOTAL + 1000)]
    assert values(source([*ROWS, ["Total", "", TOTAL]]), SQL) == [(30, TOTAL)]


def changed(column, cells):
    rows = [list(row) for row in ROWS]
    for row, cell in zip(rows, cells, strict=False):
        row[column] = cell
    return rows


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [
        (2, ["N"] * 9, ["9 cells in 'x'", "'N'", "`missing`", "lines 2, 3, 4, 5, 6, ..."]),
        (2, ["1,234"], ["decimal =", "'1,234'", "line 2"]),
        (0, ["1.23457E+15"], ["rounded", "line 2"]),
        (0, [1234567890123450 + 10 * at for at in range(30)], ["Excel", "odd ids"]),
        (0, ["1.002"], ["1.234", "line 2"]),
        (0, [""] * 10, ["10 rows with no id", "missing ids"]),
    ],
)
def test_cells_and_ids_that_would_change_the_answer(source, column, cells, words):
    message = refusal(source(changed(column, cells)), "SELECT COUNT(*) FROM t")
    assert [each for each in words if each not in message] == []


def test_strays_stay_null_and_settings_settle_the_rest(source):
    rest = TOTAL - sum(row[2] for row in ROWS[:2])
    assert values(source(changed(2, ["oops", "?!"])), SQL) == [(30, rest)]
    assert values(source(changed(2, ["N"] * 30), read={"missing": ["N"]}), SQL) == [(30, 0)]
    assert values(source(changed(0, [""] * 9), read={"accept": ["missing ids"]}), SQL)[0][0] == 21


def test_a_misspelt_tier_is_refused_and_a_blank_or_zero_is_a_choice(source):
    budget = {"column": "consent", "tiers": {"low": {"epsilon": 1e13}}}

    def with_tier(word):
        rows = [[*row, word if at < 9 else "low"] for at, row in enumerate(ROWS)]
        return source(rows, [*HEADER, "consent"], budget=budget)

    assert "'lwo'" in refusal(with_tier("lwo"))
    rows = [[*row, "niedrig"] for row in ROWS]
    assert "'niedrig'" in refusal(source(rows, [*HEADER, "consent"], budget=budget))
    assert [values(with_tier(word), SQL)[0][0] for word in ("", "NA", 0, "gone")] == [21] * 4


def test_frames_are_checked_too_and_a_changed_one_again():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"x": object})
    opened = table(frame, columns=COLUMNS)
    assert values(opened, SQL) == [(30, TOTAL)]
    frame.loc[:9, "x"] = "N"
    with pytest.raises(rt.DataError, match="10 cells"):
        opened.query(SQL, epsilon=1)
    assert len(opened.history()) == 1


def test_check_shows_the_cells_and_a_line_that_settles_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("t.csv"), written([HEADER, *changed(2, ['N"\x1b'] + ["N"] * 9)]))
    policy = 'source = "t.csv"\nperson = "p"\ncolumns.x.type = "number"\n[budget]\n[read]\n'
    saved(Path("t.toml"), policy)
    status, output, _ = cli("check", "t.toml")
    assert (status, "Refused: 10 cells" in output, "\x1b" in output) == (2, True, False)
    (line,) = re.findall(r"To paste under \[read\]: (.*)", output)
    assert "N" in tomllib.loads(line)["missing"]
    assert json.loads(cli("check", "t.toml", "--format", "json")[1])["refused"]
    saved(Path("t.toml"), policy + line)
    assert cli("check", "t.toml")[0] == 0


IDS = [
    lambda n: n,
    lambda n: f"P{n:04}",
    lambda n: f"{n * 2654435761 % 2**24:06x}z",
    lambda n: " ".join(["Ann", "Bo", "Cy", "Di"][n // 4**at % 4] for at in range(4)),
    lambda n: f"user{n}@example.org",
]


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 120), st.sampled_from(IDS), st.booleans())
def test_a_clean_table_is_never_refused(tmp_path_factory, seed, size, id, single):
    rng = np.random.default_rng(seed)
    amounts = [
        rng.integers(0, 2, size),
        np.ones(size, int),
        rng.integers(-50, 50, size),
        rng.lognormal(2, 1.5, size).round(rng.integers(0, 5)),
    ]
    frame = pd.DataFrame(
        {
            "p": [id(int(n)) for n in rng.integers(1, size + 2, size)],
            "g": rng.choice(["a", "b", "other", None], size, p=rng.dirichlet([3, 3, 0.3, 0.3])),
            "x": np.where(rng.random(size) < rng.beta(0.3, 2), np.nan, amounts[seed % 4]),
        }
    ).sort_values(["p", "g", "x"][seed % 3])
    file = saved(tmp_path_factory.mktemp("clean") / "t.csv", frame.to_csv(index=False))
    changes = {"one_row_per_person": True} if single else {"limits": {"max_rows": 200}}
    assert values(table(source=file, columns=COLUMNS, **changes), "SELECT COUNT(*) FROM t") == [
        (size,)
    ]


KINDS = {
    "csv": lambda frame, file: frame.to_csv(file, index=False),
    "csv.gz": lambda frame, file: frame.to_csv(file, index=False),
    "jsonl": lambda frame, file: frame.to_json(file, orient="records", lines=True),
    "parquet": lambda frame, file: frame.to_parquet(file),
    "xlsx": lambda frame, file: frame.to_excel(file, index=False),
}


@settings(max_examples=80)
@given(st.sampled_from(list(KINDS)), st.integers(0, 2**32), st.binary(max_size=4))
def test_no_damage_to_a_file_gives_a_charge_without_an_answer(tmp_path_factory, kind, seed, junk):
    file = tmp_path_factory.mktemp("damaged") / f"t.{kind}"
    KINDS[kind](pd.DataFrame(ROWS, columns=HEADER), file)
    whole = file.read_bytes()
    at = seed % (len(whole) // 3 if kind == "parquet" else len(whole))  # its rows come first
    file.write_bytes(whole[:at] + junk + whole[at + (len(junk) if seed % 5 else len(whole)) :])
    opened, answered = table(source=file, columns=COLUMNS), 0
    for sql in "SELECT COUNT(*) FROM t", "SELECT g, SUM(x) FROM t GROUP BY g":
        try:
            opened.query(sql, epsilon=1)
            answered += 1
        except rt.DataError:
            pass
    assert spent(opened) == answered
