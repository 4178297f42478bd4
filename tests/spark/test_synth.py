"""Synthetic tables from Spark, which must give the joint histogram that DuckDB does."""

from datetime import date, datetime

import pyarrow as pa
import pytest
from spark_kit import spark_table


def test_both_engines_measure_the_same_marginals(spark):
    rows = {
        "p": [1, 1, 1, 1, 1, 2, 3, 4],
        "g": ["a", "b", "a", "a", None, "b", "c", "a"],
        "x": [1.0, -3.0, 7.0, None, 2.0, 2.0, 9.0, 0.0],
        "day": [date(1969, 12, 30 + at % 2) for at in range(8)],
        "seen": [datetime(2024, 1, 1, 0, 0, at) for at in range(8)],
    }
    columns = {
        "g": {"keys": ["a", "b"]},
        "x": {"bounds": [0, 8]},
        "day": {"bounds": [date(1969, 12, 29), date(1970, 1, 2)]},
        "seen": {"bounds": [datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 5)]},
    }
    synth = {"impossible": ["g = 'a' AND x > 6"]}
    opened = spark_table(pa.table(rows), columns=columns, synth=synth, limits={"max_rows": 2})
    found = []
    for engine in "duckdb", "spark":
        release = opened.synthesize(epsilon=1e12, focus=["g,x,day"], engine=engine)
        stored = release._generator.measurements
        alone = [rows for column in stored.columns for rows in column.rows]
        found.append([*alone, *sorted(filter(lambda v: v > 0.01, stored.marginals[4].values))])
    assert found[1] == pytest.approx(found[0], abs=1e-3)
    assert found[0][:3] == pytest.approx([2, 1.5, 1.5], abs=1e-3)
