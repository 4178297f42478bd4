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


def linked_files(rows):
    """Doses belong to stays, and stays to cases, which are people's."""
    paths = {name: WORK / f"{name}-{rows}.parquet" for name in ("doses", "stays", "cases")}
    if not paths["cases"].exists():
        rng, stays, cases = np.random.default_rng(8), rows // 3, rows // 10
        tables = {
            "doses": {"stay": rng.integers(0, stays, rows), "amount": rng.uniform(0, 100, rows)},
            "stays": {"stay": rng.permutation(stays), "of": rng.integers(0, cases, stays)},
            "cases": {
                "id": rng.permutation(cases),
                "person_id": rng.integers(0, cases // 2, cases),
                "region": pa.array(REGIONS).take(rng.integers(0, len(REGIONS), cases)),
            },
        }
        for name, columns in tables.items():
            pq.write_table(pa.table(columns), paths[name], row_group_size=122_880)
    return paths


def linked_policy(rows, ledger):
    files, own = linked_files(rows), policy(None, ledger, epsilon=10)
    stays = {"source": files["stays"], "through": {"table": "cases", "on": {"of": "id"}}}
    doses = {"source": files["doses"], "through": {"table": "stays", "on": {"stay": "stay"}}}
    doses["columns"] = {"amount": own["columns"].pop("amount")}
    return own | {
        "name": "cases",
        "source": files["cases"],
        "tables": {"stays": stays, "doses": doses},
    }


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
