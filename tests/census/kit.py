"""A small simulated country, and ways to look inside a census of it."""

import numpy as np
import pandas as pd

import reticent as rt
from reticent._census.measuring import true_counts
from reticent._census.publish import Job
from reticent._census.question import read_question
from reticent._tables.engines.duckdb.runs import read
from reticent._tables.plan.request import read_request

LEVELS = ["county", "tract", "block"]
KEYS = {"g": ["a", "b", "c"], "adult": [False, True]}
BUDGET = {"epsilon": 1, "delta": 1e-6}
PUBLIC = {"exact": ["county", "tract"], "complete": ["g", "adult"]}


def areas(blocks=12, seed=0):
    """Uneven families, in no order. Tracts' codes repeat from county to county."""
    rng = np.random.default_rng(seed)
    counties = max(2, blocks // 20)
    return pd.DataFrame(
        {
            "county": [f"c{n}" for n in rng.integers(counties, size=blocks)],
            "tract": rng.choice([1, 2, 3, 4], size=blocks, p=[0.55, 0.25, 0.15, 0.05]),
            "block": [f"{n:05}" for n in rng.permutation(blocks)],
        }
    )


def people(places, count, seed=0):
    """Some blocks are crowded, and many cells are empty."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "p": np.arange(count),
            "block": rng.choice(places["block"], count, p=rng.dirichlet([0.5] * len(places))),
            "g": rng.choice(KEYS["g"], count, p=[0.8, 0.19, 0.01]),
            "adult": rng.random(count) < 0.7,
            "consent": rng.choice(["strict", "standard"], count),
        }
    )


def policy(**changes):
    columns = {"county": {"type": "text"}, "tract": {"type": "integer"}, "block": {"type": "text"}}
    return {
        "name": "t",
        "ledger": ":memory:",
        "budget": {"epsilon": 1e30, "delta": 0.5},
        "columns": {
            "block": {"type": "text"},
            "g": {"keys": KEYS["g"]},
            "adult": {"type": "boolean"},
        },
        "tables": {"areas": {"public": True, "columns": columns}},
        **({} if changes.keys() & {"tables", "columns"} else {"census": PUBLIC}),
        **({} if "person" in changes else {"one_row_per_person": True}),
        **changes,
    }


def table(rows, places, **changes):
    return rt.open(policy(**changes), data={"t": rows, "areas": places})


def truth(rows, release, by):
    """The true count for each row of a release, by pandas. `rows` has every level's column."""
    found = release.to_pandas()
    names, counts = [*LEVELS, *by], np.zeros(len(found), int)
    for _, part in found.groupby([found[name].notna() for name in names]):
        keys = [name for name in names if part[name].notna().all()]
        if not keys:
            counts[part.index] = len(rows)
            continue
        sizes = rows.groupby(keys).size().rename("n").reset_index()
        wanted = part[keys].astype(sizes.dtypes[keys])
        counts[part.index] = wanted.merge(sizes, how="left")["n"].fillna(0)
    return counts


def assert_consistent(release, by):
    """Every row is the sum of the finest cells within it, by pandas."""
    found = release.to_pandas()
    assert found["count"].dtype == np.int64
    assert (found["count_low"] >= 0).all()
    assert found["count"].between(found["count_low"], found["count_high"]).all()
    assert not found.duplicated(["level", *LEVELS, *by]).any()
    finest = found.dropna(subset=[*LEVELS, *by])
    rows = finest.loc[finest.index.repeat(finest["count"])]
    assert np.array_equal(truth(rows, release, by), found["count"])


def planned(opened, by=(), exact=None, weights=None, **options):
    """The frozen plan, and what a release would run and charge."""
    question = read_question(LEVELS, by, None, None, exact, weights)
    job = Job(opened._runner, question, read_request({"noise": "gaussian"} | options)[0])
    (plan,) = job.planner(opened._policy, opened._ledger.accounts())
    return job.census, plan


def inside(opened, census, step=true_counts):
    with read([census.counting], {"t": opened._runner.source()}) as start:
        return step(census, *start(None, ""))
