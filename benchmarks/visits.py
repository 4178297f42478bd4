"""A simulated table of visits: ten rows a person on average, a few people with hundreds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import WORK

REGIONS = [f"r{number:04}" for number in range(1000)]


def visits_file(rows):
    """Log-normal activity, Zipf regions, amounts from 0 to 100, rows in random order."""
    path = WORK / f"visits-{rows}.parquet"
    if not path.exists():
        rng, people = np.random.default_rng(7), rows // 10

        def drawn(weights, count):
            return rng.choice(weights.size, count, p=weights / weights.sum())

        repeats = drawn(rng.lognormal(size=people), rows - people)
        person = rng.permutation(np.concatenate([np.arange(people), repeats]))
        columns = {
            "person_id": person,
            "region": pa.array(REGIONS).take(drawn(np.arange(1, 1001) ** -1.1, rows)),
            "amount": np.minimum(rng.lognormal(2.5, 0.8, rows), 100),
            "consent": pa.array(["strict", "standard"]).take(person % 2),
        }
        WORK.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), path, row_group_size=122_880)
    return path


def policy(source, ledger, **budget):
    return {
        "name": "visits",
        "source": source,
        "person": "person_id",
        "ledger": ledger,
        "budget": {"delta": 1e-4, **budget},
        "limits": {"max_rows": 16, "max_rows_per_group": 4},
        "columns": {"amount": {"bounds": [0, 100]}, "region": {"keys": REGIONS}},
    }


SQL = "SELECT region, COUNT(*), SUM(amount), AVG(amount) FROM visits GROUP BY region"
PLAIN = (
    "SELECT region, COUNT(DISTINCT person_id), COUNT(*), SUM(amount) FROM visits GROUP BY region"
)
