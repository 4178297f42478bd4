"""Small tables to copy, and plain ways to compare a copy with them."""

import numpy as np
import pandas as pd

import reticent as rt

HUGE = {"epsilon": 1e6, "delta": 1e-6}
"""At which the noise is far below one row."""


def opened(rows, columns, **changes):
    settings = {"name": "t", "ledger": ":memory:", "budget": {"epsilon": 1e9, "delta": 0.1}}
    who = {} if "person" in changes else {"one_row_per_person": True}
    data = None if rows is None else pd.DataFrame(rows)
    return rt.open(settings | who | {"columns": columns} | changes, data=data)


def keyed(rows):
    return {name: {"keys": sorted(set(rows[name].tolist()))} for name in rows}


def chain(count, seed=0):
    """b follows a, c follows b, and d follows nothing."""
    random = np.random.default_rng(seed)

    def after(earlier):
        return np.where(random.random(count) < 0.7, earlier, random.integers(4, size=count))

    b = after(a := random.choice(4, count, p=[0.4, 0.3, 0.2, 0.1]))
    return pd.DataFrame({"a": a, "b": b, "c": after(b), "d": random.integers(2, size=count)})


def distance(real, copy, names):
    first, second = (rows.value_counts(list(names), normalize=True) for rows in (real, copy))
    return first.sub(second, fill_value=0).abs().sum() / 2


def spent(table):
    return table.budget()["everyone"]["spent"]["epsilon"]
