"""A simulated survey, in which small areas are oversampled and the weights make up for it."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

_ADULTS = 40_000
_SAMPLED = [0.25, 0.17, 0.17, 0.17, 0.14, 0.10]  # by area
_WEIGHTS = np.array([260, 150, 120, 170, 110, 30])
_PAY = np.array([1.3, 0.95, 0.85, 1.0, 1.05, 0.75])
_LEVELS = np.array(["primary", "secondary", "degree"])


def survey_csv() -> bytes:
    random = np.random.default_rng(2024)
    area = random.choice(len(_SAMPLED), _ADULTS, p=_SAMPLED)
    sex, level = random.integers(0, 2, _ADULTS), random.choice(3, _ADULTS, p=[0.2, 0.5, 0.3])
    income = 22_000 * _PAY[area] * 1.35**level * 0.88**sex * random.lognormal(0, 0.55, _ADULTS)
    rent = 6500 * _PAY[area] ** 2 * (income / 25_000) ** 0.3 * random.lognormal(0, 0.2, _ADULTS)
    weight = _WEIGHTS[area] * random.lognormal(0, 0.3, _ADULTS)
    columns = {
        "area": area + 1,
        "sex": sex + 1,
        "education": _LEVELS[level],
        "income": income.round(-1).astype(int),
        "rent": pa.array(rent.round(-1).astype(int), mask=random.random(_ADULTS) < 0.55),
        "weight": weight.round().astype(int),
    }
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns), sink, csv.WriteOptions(quoting_style="none"))
    return bytes(sink.getvalue())
