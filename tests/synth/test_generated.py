"""Generated policies and rows. Whatever passes the plan must give a valid copy once it is paid."""

from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import reticent as rt
from reticent._synth.compare import compare

BOUNDS = [
    (0, 1), (-1, 1), (0.1, 0.9), (0.5, 0.5000001), (-1e-30, 1e-30), (-7, -3), (1e14, 1e14 + 9),
    (0, 1e18), (-1e308, 1e308), (1900, 2100), (-1e6, 0), (0, 1e-310),
]  # fmt: skip


def generated_column(random, count):
    """Its declaration, its values, and a constant for a rule."""
    part = random.random(count) ** random.choice([1, 8]) * (random.random(count) > random.random())
    match random.integers(6):
        case 0:
            keys = [f"k'{at}" for at in range(random.choice([1, 2, 300]))]
            return {"keys": keys}, [keys[int(p * len(keys))] for p in part], "'k''0'"
        case 1:
            keys = (random.permutation(random.choice([1, 3, 70])) / 2).tolist()
            return {"keys": keys}, [keys[int(p * len(keys))] for p in part], "1.2"
        case 2:
            low, high = date.min, [date(1, 1, 2), date.max][random.integers(2)]
            return {"bounds": [low, high]}, [low + (high - low) * p for p in part], "'2000-01-01'"
        case 3:
            low, span = (
                datetime(1969, 5, 1, 0, 0, 0, 500),
                timedelta(seconds=random.choice([1, 3e9])),
            )
            return {"bounds": [low, low + span]}, [low + span * p for p in part], "'2000-01-01'"
    low, high = BOUNDS[random.integers(len(BOUNDS))]
    whole = float(low).is_integer() and float(high).is_integer() and random.random() < 0.5
    values = low * (1 - part) + high * part
    declared = {"type": "integer" if whole else "number", "bounds": [low, high]}
    return declared, (np.round(values) if whole else values).tolist(), repr(high)


@pytest.mark.parametrize("seed", [*range(10), 42])
def test_a_paid_release_has_rows_within_its_policy(seeded, seed):
    random, columns, rows, rules = np.random.default_rng(seed), {}, {}, []
    count = random.choice([1, 40, 2000])
    for name in "abc"[: random.integers(1, 4)]:
        columns[name], values, constant = generated_column(random, count)
        rows[name] = pa.array(values, mask=random.random(count) < random.choice([0, 0.3]))
        rules += [f"{name} {random.choice(['=', '>'])} {constant}"] * (random.random() < 0.3)
    policy = {"name": "t", "ledger": ":memory:", "person": "p", "columns": columns}
    policy |= {"budget": {"epsilon": 1e9, "delta": 0.1}, "synth": {"impossible": rules}}
    policy["read"] = {"warnings": False, "accept": ["odd rows", "odd ids"]}
    table = rt.open(policy, data=pa.table(rows | {"p": np.arange(count) // 2}))
    budget = {"epsilon": random.choice([0.01, 3, 1e8]), "delta": random.choice([None, 1e-6])}
    try:
        release = table.synthesize(rows=300, id="one", **budget)
    except rt.ReticentError:
        assert table.history() == []
        return
    for name, declared in columns.items():
        values = release.to_arrow()[name].drop_null().to_pylist()
        if "keys" in declared:
            assert set(values) <= set(declared["keys"])
        else:
            assert all(declared["bounds"][0] <= each <= declared["bounds"][1] for each in values)
    assert release._csv().count("\n") == 301
    assert "Synthetic data" in release.to_html()
    assert compare(table._runner, "one")["rows"] == {"real": count, "synthetic": 300}
