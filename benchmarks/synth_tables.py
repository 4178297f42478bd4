"""Real tables for synthetic copies, as small whole numbers, so that every method sees the same.

The constants of Reticent's method were chosen on `tuning`, and never on `held_out`.
"""

import numpy as np
import pandas as pd
from real_tables import from_r

ACS = "PUMA SEX MSP HISP RAC1P HOUSING_TYPE OWN_RENT EDU PINCP_DECILE AGEP".split()  # noqa: SIM905


def coded(frame, **edges):
    """Amounts are cut at round `edges`. A missing value is a category."""
    cut = {
        name: pd.cut(frame[name], [-np.inf, *at, np.inf], right=False) for name, at in edges.items()
    }
    return frame.assign(**cut).apply(lambda column: pd.factorize(column, True, False)[0])


def acs(path):
    """Ten columns of NIST's excerpt of the 2019 American Community Survey (national2019.csv)."""
    frame = pd.read_csv(path, usecols=ACS, dtype=str, keep_default_na=False)[ACS]
    return coded(frame.assign(AGEP=frame.AGEP.astype(int)), AGEP=range(10, 100, 10))


def tuning():
    wages = from_r("stevedata/gss_wages").drop(columns=["rownames", "occ10"])
    gems = from_r("ggplot2/diamonds").drop(columns=["rownames", "y", "z"])
    return {
        "GSS wages": coded(
            wages,
            year=range(1980, 2020, 5),
            realrinc=[2000, 5000, 10000, 15000, 20000, 30000, 50000, 100000],
            age=range(25, 85, 5),
            prestg10=range(25, 75, 10),
        ),
        "Diamonds": coded(
            gems,
            carat=[0.3, 0.4, 0.5, 0.7, 0.9, 1, 1.2, 1.5, 2],
            depth=range(59, 65),
            table=range(54, 62),
            price=[500, 750, 1000, 1500, 2500, 4000, 6000, 10000, 15000],
            x=np.arange(4, 9, 0.5),
        ),
    }


def held_out():
    """Each table, with the column that a classifier is to predict."""
    wives = from_r("Ecdat/HI").drop(columns=["rownames", "wght"])
    crashes = from_r("DAAG/nassCDS").drop(columns=["rownames", "weight", "caseid", "abcat", "dead"])
    crashes["injSeverity"] = crashes.injSeverity.isin([3, 4])
    wives = coded(
        wives,
        whrswk=[1, 20, 30, 40, 41, 50],
        experience=range(5, 50, 5),
        husby=[0.001, 10, 20, 30, 40, 50, 75, 100],
    )
    crashes = coded(crashes, ageOFocc=range(20, 90, 10), yearVeh=range(1980, 2004, 3))
    return {"Wives' health insurance": (wives, "whi"), "Car crashes": (crashes, "injSeverity")}


def split(frame):
    """Four fifths to copy, and a fifth to test a classifier on."""
    test = np.random.default_rng(0).random(len(frame)) < 0.2
    return frame[~test], frame[test]


def simulated(count):
    """Twenty columns of four kinds, each related to two earlier ones, and their policy's lines."""
    generator, hidden, columns, lines = np.random.default_rng(0), [], {}, []
    for at in range(20):
        causes = generator.choice(at, min(at, 2), replace=False) if at else []
        own = sum(0.7 * hidden[each] for each in causes) + generator.normal(size=count)
        hidden.append(own := own / own.std())
        name, kind = f"c{at}", at % 4
        if kind == 0:
            keys = [f"k{key}" for key in range(3 + 2 * at)]
            places = np.clip((own + 2.5) / 5 * len(keys), 0, len(keys) - 1).astype(int)
            columns[name], declared = generator.permutation(keys)[places], f"keys = {keys}"
        elif kind == 1:
            columns[name], declared = own > 0.5, 'type = "boolean"'
        elif kind == 2:
            columns[name] = np.clip(45 + 15 * own, 0, 100).astype(int)
            declared = 'type = "integer", bounds = [0, 100]'
        else:
            amounts = np.exp(5 + 1.2 * own).round(2)
            columns[name] = np.where(generator.random(count) < 0.1, np.nan, amounts)
            declared = "bounds = [0, 1000000]"
        lines.append(f"columns.{name} = {{ {declared} }}\n")
    return pd.DataFrame(columns), "".join(lines)
