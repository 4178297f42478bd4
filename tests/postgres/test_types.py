"""Every value of every type is read, by itself and exactly."""

import math
from datetime import date, datetime

import files_kit
import pyarrow as pa
import pytest
from postgres_tables import cells, opened, source
from tables_kit import values

LONG = "90071992547409930001"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
FIRST, DAY, LAST = date.min, date(2024, 1, 31), date.max
TYPES = """
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'so''so', 'glad');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN fee AS numeric(6, 3);
CREATE DOMAIN small_fee AS fee CHECK (VALUE <> 100);
CREATE DOMAIN feeling AS mood;
CREATE DOMAIN birthday AS date;
CREATE TYPE public.int4 AS ENUM ('not a number');
CREATE FUNCTION spoil(mood) RETURNS text LANGUAGE sql AS 'SELECT (1 / 0)::text';
CREATE CAST (mood AS text) WITH FUNCTION spoil;
"""
# The stored type, how it is declared, and each stored value with what it must be read as.
CASES = [
    ("int2", "integer", {"-32768": -32768}),
    ("int8", "id", {"9223372036854775807": 2**63 - 1}),
    ("oid", "integer", {"4294967295": 2**32 - 1}),
    ("float4", "number", {"0.7": 0.7, "NaN": None}),
    ("float8", "number", {"-Infinity": -math.inf, "1.234": 1.234}),
    ("bool", "boolean", {"t": True, "f": False}),
    ("numeric", "id", {LONG: LONG, f"{LONG}.00": LONG, "7.0": "7", "NaN": None}),
    ("numeric", "number", {"1.234": 1.234, "Infinity": math.inf, "1e-30": 1e-30, "NaN": None}),
    ("numeric", "number", {"1e131071": math.inf, "1e-16383": 0}),
    ("numeric", "text", {"1.50": "1.5", "100": "100"}),
    ("numeric(18)", "id", {"9" * 18: 10**18 - 1, "NaN": None}),
    ("numeric(22, 2)", "id", {LONG: LONG, "7": "7", "NaN": None}),
    ("numeric(76, 38)", "id", {"1" * 38: "1" * 38}),
    ("numeric(38, 38)", "number", {"-0.5": -0.5}),
    ("numeric(3, -2)", "integer", {"99900": 99900}),
    ("numeric(2, 4)", "number", {"0.0012": 0.0012}),
    ("small_fee", "number", {"1.234": 1.234, "NaN": None}),
    ("money", "number", {"1234.56": 1234.56, "-92233720368547758.08": -92233720368547758.08}),
    ("uuid", "id", {UUID.upper(): UUID}),
    ("char(5)", "text", {"ab": "ab", "": None}),
    ("varchar(9)", "text", {"Zürich 🙂": "Zürich 🙂"}),
    ("citext", "text", {"Ann": "Ann"}),
    ('"char"', "text", {r"\351": r"\351"}),
    ("bytea", "id", {r"\xff00": r"\xff00", "ann": "ann"}),
    ("mood", "text", {"so''so": "so'so"}),
    ("feeling", "text", {"glad": "glad"}),
    ("public.int4", "text", {"not a number": "not a number"}),
    ("date", "date", {"2024-01-31": DAY, "infinity": LAST, "-infinity": FIRST}),
    ("birthday", "date", {"5874897-12-31": LAST, "4713-01-01 BC": FIRST}),
    ("timestamp", "date", {"2024-01-31 23:59": DAY, "294276-12-31": LAST, "-infinity": FIRST}),
    ("timestamptz", "date", {"2024-02-01 00:30+01": DAY, "infinity": LAST}),
    ("time", "text", {"24:00": "24:00:00"}),
    ("interval", "text", {"178000000 years": "178000000 years", "90 min": "01:30:00"}),
    ("json", "text", {r'"\u0000"': r'"\u0000"'}),
    ("jsonb", "number", {"12.5": 12.5, '{"a": 1}': None}),
    ("int[]", "text", {"{{1,2},{3,NULL}}": "{{1,2},{3,NULL}}", "{}": "{}"}),
    ("date[]", "text", {"{infinity,2024-01-31}": "{infinity,2024-01-31}"}),
    ("pair", "text", {"(1,)": "(1,)", "(,)": "(,)"}),
    ("tstzrange", "text", {"[2024-01-31 01:00+01,)": '["2024-01-31 00:00:00+00",)'}),
    ("inet", "id", {"192.0.2.1": "192.0.2.1"}),
    ("bit(3)", "text", {"101": "101"}),
    ("point", "text", {"(0.1,2)": "(0.1,2)"}),
]


@pytest.fixture(scope="module")
def zoo(server):
    """A column for each case, whose values are followed by NULLs."""
    database, rows = server.another("zoo"), []
    for row in range(5):
        stored = [[*(f"'{cell}'" for cell in each), *["NULL"] * 5][row] for *_, each in CASES]
        rows.append(f"({', '.join(stored)})")
    columns = ", ".join(f"c{at} {kind}" for at, (kind, *_) in enumerate(CASES))
    database.run(f"{TYPES} CREATE TABLE zoo ({columns}); INSERT INTO zoo VALUES {', '.join(rows)}")
    database.run(
        "ALTER DATABASE zoo SET timezone = 'Asia/Tokyo'; ALTER DATABASE zoo SET datestyle = German;"
        "ALTER DATABASE zoo SET intervalstyle = iso_8601;"
        "ALTER DATABASE zoo SET client_encoding = LATIN1"
    )
    return database


@pytest.mark.parametrize("decimal", [None, ","])
def test_each_type_is_read_whatever_the_settings(zoo, decimal):
    declared = {f"c{at}": kind for at, (_, kind, _) in enumerate(CASES)}
    found = cells(source(zoo, "zoo", decimal=decimal), **declared)
    for (stored, _, expected), column in zip(CASES, found.values(), strict=True):
        if (stored, decimal) != ("jsonb", ","):  # it is text, to which `decimal` applies
            assert column == [*expected.values(), *[None] * 5][:5], stored


def test_the_catalogue_gives_types_and_an_enums_labels(zoo):
    stored, table = [kind for kind, *_ in CASES], source(zoo, "zoo")
    stated = dict(zip(stored, table.columns().values(), strict=True))
    assert stated["small_fee"] == pa.decimal128(6, 3)
    assert stated["numeric(18)"] == pa.int64()
    assert stated["timestamptz"] == pa.timestamp("us", "UTC")
    assert stated["uuid"] == stated["mood"] == pa.string()
    assert all(pa.types.is_nested(stated[kind]) for kind in ("int[]", "pair"))
    assert {stored[int(name[1:])]: keys for name, keys in table.keys().items()} == {
        "mood": ("sad", "so'so", "glad"),
        "feeling": ("sad", "so'so", "glad"),
        "public.int4": ("not a number",),
    }
    assert not table.names_are_cells()


def test_a_table_gives_the_answer_that_a_file_does(clinic):
    clinic.run(
        "CREATE TYPE tier AS ENUM ('strict', 'standard', 'public');"
        'CREATE TABLE own ("Person ID" text, region char(9), amount numeric(8, 2), day date, '
        f"paid bool, consent tier); COPY own FROM STDIN CSV HEADER;\n{files_kit.written()}"
    )
    assert files_kit.answer(clinic.address(), table="public.own") == files_kit.ANSWER


def test_ids_that_the_database_takes_for_equal_are_one_person(clinic):
    clinic.run(
        "CREATE EXTENSION citext; CREATE TABLE mail (p citext, x int);"
        "INSERT INTO mail VALUES ('Ann@x.org', 1), ('ANN@X.ORG', 1), ('bo@x.org', 1)"
    )
    assert clinic.run("SELECT count(DISTINCT p) FROM mail") == "2"
    assert values(opened(clinic.address(), "mail"), "SELECT COUNT(DISTINCT p) FROM t") == [(2,)]


@pytest.mark.parametrize(
    ("encoding", "stored", "read"),
    [
        ("LATIN1", r"Z\374rich", "Zürich"),
        ("SQL_ASCII", r"Z\303\274rich", "Zürich"),
        ("SQL_ASCII", r"Z\374", r"\x5afc"),
    ],
)
def test_text_in_another_encoding(server, encoding, stored, read):
    database = server.another(f"{encoding.lower()}_{len(stored)}", f"ENCODING {encoding}")
    database.run(f"CREATE TABLE visits (g text); INSERT INTO visits VALUES (E'{stored}'), ('a')")
    assert cells(source(database), g="text") == {"g": [read, "a"]}


def test_the_policys_zone_says_whose_day_an_instant_is(clinic):
    clinic.run(
        "CREATE TABLE times (instant timestamptz, clock timestamp); INSERT INTO times VALUES "
        "('2024-01-30 23:30+00', '2024-01-31 23:30'), ('infinity', 'infinity')"
    )
    zurich = source(clinic, "times", timezone="Europe/Zurich")
    assert list(cells(zurich, instant="date", clock="date").values()) == [[DAY, LAST]] * 2
    assert cells(zurich, instant="timestamp")["instant"][0] == datetime(2024, 1, 31, 0, 30)
