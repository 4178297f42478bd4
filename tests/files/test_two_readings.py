"""A number or an id with two readings has a fault that names its setting. A clean one has none."""

import tomllib

import numpy as np
import pytest
from files_kit import column_of, found_in, saved
from tables_kit import policy

from reticent import PolicyError
from reticent._policy import read_policy
from reticent._sources import Declared, FileSource, ReadOptions
from reticent._sources.cells import identity
from reticent._sources.columns import Fault
from reticent._sources.faults import TWO_READINGS

NUMBER = Declared("number")


@pytest.fixture
def doubts(tmp_path):
    def of(cells, delimiter, reader=NUMBER):
        saved(tmp_path / "t.csv", "".join(f'"{cell}"{delimiter}x\n' for cell in ["c", *cells]))
        source = FileSource(tmp_path, "t.csv", ReadOptions(names=("c",)))
        return {each.fault for each in found_in(source, reader)}

    return of


@pytest.mark.parametrize(
    ("cell", "readings"),
    [
        ("1,234", [1234, 1.234]),
        ("1.234 €", [1.234, 1234]),
        ("€ 1.234", [1.234, 1234]),
        ("(1.234 $)", [-1.234, -1234]),
        ("20%", [0.2, 20]),
        ("-1,1\xa0%", [-0.011, -1.1]),
        ("(1 250.5%)", [-12.505, -1250.5]),
    ],
)
def test_each_line_to_paste_gives_one_reading(cell, readings):
    (finding,) = found_in([cell], NUMBER)
    assert finding.fault in TWO_READINGS
    assert "taken as" not in finding.cause + finding.remedy
    for line, value in zip(finding.settings, readings, strict=True):
        assert line in finding.remedy
        read_policy(policy(read=(settings := tomllib.loads(line))))
        assert column_of([cell], NUMBER, **settings) == [value]
        assert found_in([cell], NUMBER, **settings) == []


def test_a_percent_can_still_have_two_readings_and_leaves_other_numbers_alone():
    cells = ["1,234%", "20", "%", "5%%", "1e3%", "1.234%", "2,5%"]
    expected = [None, 20, None, None, None, 0.01234, 0.025]
    assert column_of(cells, NUMBER, percent="fraction") == expected
    faults = {each.fault for each in found_in(cells, NUMBER, percent="fraction")}
    assert faults == {Fault.EITHER_NUMBER, Fault.POINT_ASSUMED, Fault.UNREADABLE}
    with pytest.raises(PolicyError, match='"fraction"'):
        read_policy(policy(read={"percent": "yes"}))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", ["{}", "{:.3f}", "${:,.3f}"])
def test_decimals_as_programs_write_them_are_clean(doubts, delimiter, form):
    numbers = np.random.default_rng(15).uniform(0, 2000, 200).round(3).tolist()
    assert doubts(map(form.format, numbers), delimiter) == set()


@pytest.mark.parametrize(
    ("others", "delimiter", "in_doubt"),
    [
        (["950", "12.500"], ",", False),
        (["950", "12.500"], ";", True),
        *(([other], ";", False) for other in ("0.125", "12.5", "1.2345", "1234.567")),
        (["12.5", "2,5"], ";", True),
        (["1.234.567"], ",", True),
    ],
)
def test_other_cells_cast_or_lift_the_doubt_of_a_point(doubts, others, delimiter, in_doubt):
    assert doubts(["1.234", *others], delimiter) == ({Fault.POINT_ASSUMED} if in_doubt else set())


def test_a_stored_fraction_among_integers_has_one_reading(tmp_path):
    saved(tmp_path / "t.jsonl", '{"c": 1.234}\n')
    (finding,) = found_in(FileSource(tmp_path, "t.jsonl"), Declared("integer"))
    assert finding.fault == Fault.UNREADABLE


def as_r_writes(number):
    """R takes the shorter of the two exact forms, and the plain one if they are as long."""
    return min(str(number), np.format_float_scientific(number, trim="-"), key=len)


def test_an_id_as_r_writes_it_is_that_person():
    heads = [1, 9, 12, -35, 101, 1234, 99999]
    ids = [head * 10**zeros for head in heads for zeros in range(15)]
    ids = [each for each in ids if abs(each) < 10**15]
    cells = list(map(as_r_writes, ids))
    assert {"1e+05", "1.2e+07", "1200000", "9.9999e+14"} < set(cells)
    assert column_of(cells, identity) == list(map(str, ids))
    assert column_of([" 1e+05\xa0", "1,2e+07", "1e5"], identity) == ["100000", "12000000", "1e5"]
    assert found_in(cells, identity) == []


def test_an_id_that_may_have_been_rounded_is_nobody():
    cells = ["1.23457e+06", "1.2346e+06", "1.23457e+14", "1.00000e+05", "1E+05", "1e+15", "1e+5"]
    assert column_of(cells, identity) == [None] * len(cells)
    (finding,) = found_in(cells, identity)
    assert (finding.fault, finding.count) == (Fault.ROUNDED_ID, len(cells))
