"""Small ways to run a table on Spark."""

import math
from contextlib import contextmanager

import numpy as np
from generated import AWKWARD, BAD_CONSENTS, CONSENTS
from tables_kit import policy

import reticent as rt
from reticent._tables.engines.inputs import wanted_columns
from reticent._tables.engines.spark.runs import read

QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
"""Tiny jobs are quickest without the optimising compiler, or checks of each class as it loads."""


@contextmanager
def run_on_spark(opened, plan, secret=""):
    sources = {name: opened._runner.source(name) for name in wanted_columns([plan])}
    with read([plan], sources) as start:
        yield start(None, secret)[0]


def as_lists(totals):
    return [
        {name: list(map(int, np.ravel(column))) for name, column in each.items()} for each in totals
    ]


def spark_table(data=None, **changes):
    return rt.open(policy(**changes), data=data)


def awkward_crowd(people=40):
    """Rows for `generated.SCHEMA`. Some people are far over any limit, or have a bad consent."""
    rng, rows = np.random.default_rng(9), []

    def one_of(options):
        return options[rng.integers(len(options))]

    def number():
        return one_of(AWKWARD) if rng.random() < 0.4 else float(rng.uniform(-10, 110))

    for person in [None, *range(1, people)]:
        consent = one_of(CONSENTS)
        own = [
            {
                "p": person,
                "consent": one_of(BAD_CONSENTS) if rng.random() < 0.05 else consent,
                "g": one_of(["a", "b", "c", "z", None]),
                "d": one_of([None, np.datetime64(int(rng.integers(0, 25_000)), "D").item()]),
                "x": number(),
                "y": number(),
                "k": one_of([1.0, 2.0, 3.0, 9.0, None, math.nan]),
            }
            for _ in range(rng.integers(1, 6))
        ]
        rows += own * one_of([1, 1, 2, 20])
    return rows
