"""The messages of peers. A networked site takes the same step, so no socket is needed.

The promise holds whatever a site receives. For the statistical audit each copy of an agent is told
the same thing about everyone else, which makes the copies independent trials.
"""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from reticent import peers
from reticent._accounting import Cost
from reticent._audit.bounds import Floats
from reticent._audit.findings import Check, Finding, sampled
from reticent._audit.replay import Replay, Tape, adding, samplers
from reticent._noise import random_bytes
from reticent.peers import _calibration, _descent, _masks, _regression, _studies, _sums
from reticent.peers._gradient import GradientDescent
from reticent.peers._losses import LINEAR
from reticent.peers._method import Method
from reticent.peers._records import Records
from reticent.peers._vectors import Whole, Words

_EPSILONS = [0.5, 1, 1]
_DELTA = 0.05
_CLAIM = Cost(Fraction(1), Fraction(1, 20))
_SITES, _HONEST = 7, (0, 2, 5)  # on a ring, both of site 0's neighbours collude


def _draw(
    name: str, method: Method, trials: int, oracles: list[Callable[[Floats], Any]]
) -> Iterator[Finding]:
    """All the messages of the first two agents, whose budgets differ, under each oracle."""
    agents = np.tile([0, 1], trials)
    heard = np.tile(method.start, (agents.size, 1))
    rounds = range(1, method.rounds + 1)
    first, second = (
        np.hstack([method.advance(round, heard, agents, oracle) for round in rounds])
        for oracle in oracles
    )
    for agent in 0, 1:
        row = f"{name}, budget {_EPSILONS[agent]}"
        yield sampled(row, method.cost(agent), first[agent::2], second[agent::2])


def _shown(result: Any) -> dict[str, Any]:
    shown = {name: value for name, value in vars(result).items() if name != "_fitted"}
    return {name: repr(np.asarray(value).tolist()) for name, value in shown.items()}


def _minimize(name: str, trials: int) -> Iterator[Finding]:
    # Steps fade fast, so that the rounds below spend almost all of epsilon.
    settings: dict[str, Any] = {"graph": "ring", "gradient_bound": 1, "rounds": 4}
    settings |= {"step": 1, "step_decay": 0.1, "noise_decay": 0.5}
    method = _descent.Descent(3, bounds=[(-100, 100)], epsilon=_EPSILONS, **settings)
    yield from _draw(name, method, trials, [lambda at: at * 0 - 1e6, lambda at: at * 0 + 1e6])

    def release(gradient: list[float]) -> Any:
        gradients: list[Any] = [lambda at: gradient, np.sin, np.cos]
        return _shown(peers.minimize(gradients, bounds=[(-100, 100)] * 2, epsilon=1, **settings))

    taps = [*samplers(_descent, "laplace"), (_descent, "add", adding)]
    neighbours = {"the opposite cost": [1e6, 1e6], "a gradient of NaN": [np.nan, 1e308]}
    replay = Replay(release, [-1e6, -1e6], taps)
    yield replay.finding(f"{name}, budget 1", Cost(Fraction(1)), neighbours)


def _vectors(method: GradientDescent, site: int, rows: int, trials: int) -> list[Words]:
    """By round, many draws of what a site with this many rows makes, before any mask.

    The site is told a false total, which turns each row's gradient round for the second round.
    """
    records = Records([(np.full((rows, 1), 1e3), np.full(rows, 1e3))], LINEAR)
    solver, rounds = method.solver(), []
    measure = solver.measure

    def copies(records: Records, units: Mapping[str, Whole]) -> dict[str, Whole]:
        totals = measure(records, {name: each[:1] for name, each in units.items()})
        return {name: np.tile(each, (trials, 1)) for name, each in totals.items()}

    with patch.object(solver, "measure", copies):
        for round in range(1, method.rounds + 1):
            rounds.append(method.noisy_totals(round, solver, records, np.full(trials, site))[:, 0])
            method.update(round, solver, np.array([-(2**50)]).view(np.uint64))
    return rounds


def _two_rounds(count: int, epsilon: object, colluding: int | None) -> GradientDescent:
    sites = _calibration.parse_sites(count, epsilon, _DELTA, 10, colluding)
    return GradientDescent(sites, LINEAR, 1, 2, 1, 1)


def _replayed(
    name: str, release: Callable[[Floats], Any], rows: int, honest: int | None = None
) -> Finding:
    """`release` is given rows of three cells to add at the first site, all of them one person's."""
    tap = adding if honest is None else partial(_adding_shares, honest)
    taps = [*samplers(_calibration, "gaussian"), (_sums, "add", tap)]
    neighbours = {
        "a huge gradient": np.full((rows, 3), 1e3),
        "a row unlike any other": np.tile([-1e6, 1e-6, 1], (rows, 1)),
        "rows in every direction": np.resize(np.eye(3) + np.eye(3)[::-1], (rows, 3)),
        "a row of NaN": np.full((rows, 3), np.nan),
    }
    with patch.object(_studies, "_log"):  # rows this few never converge
        return Replay(release, np.zeros((0, 3)), taps).finding(name, _CLAIM, neighbours)


def _adding_shares(honest: int, tape: Tape, real: Any, exact: Whole, noise: Whole) -> Any:
    """As `adding`, where only the sum of the honest sites' noise can be seen, and counts."""
    before, sigma = tape.loss.mu_squared, tape.draws[-1].scale
    noisy = adding(tape, real, exact, noise)
    alone = tape.loss.mu_squared - before
    tape.loss.mu_squared = before + alone * (sigma**2 - 9) / (honest * sigma**2 - 9)
    return noisy


def _tables(added: Floats, count: int = 3) -> list[dict[str, Any]]:
    usual = np.c_[np.linspace(-1, 1, 30), np.arange(30) % 2, np.arange(30) % 3]
    sites = [np.vstack([added, usual]), *[usual] * (count - 1)]
    return [
        {"x": x[:, 0], "z": x[:, 1], "y": x[:, 2], "id": np.r_[[0] * (len(x) - 30), 1:31]}
        for x in sites
    ]


def _fitted(added: Floats, count: int = 3, **options: Any) -> Any:
    tables = _tables(added, count)
    sites = [(np.c_[each["x"], each["z"]], each["y"]) for each in tables]
    ids = [each["id"] for each in tables] if options.pop("by_person", False) else None
    public: dict[str, Any] = {"graph": "ring", "epsilon": 1, "delta": _DELTA, "size": 30}
    return _shown(peers.fit(sites, person=ids, **public, **options))


def _fit(name: str, trials: int) -> Iterator[Finding]:
    method = _two_rounds(3, _EPSILONS, None)
    for site in 0, 1:
        first, second = (np.array(_vectors(method, site, rows, trials)) for rows in (2, 3))
        row = f"{name}, budget {_EPSILONS[site]}"
        yield sampled(row, method.cost(site), first.view(np.int64).T, second.view(np.int64).T)
    descent: dict[str, Any] = {"loss": "linear", "step": 1, "rounds": 3}
    yield _replayed(f"{name}, budget 1", partial(_fitted, **descent), 1)
    yield _replayed(f"{name}, by person", partial(_fitted, by_person=True, **descent), 50)
    with patch.object(_regression, "MOST_TERMS", 1):
        yield _replayed(f"{name}, centred first", partial(_fitted, loss="linear", rounds=3), 1)


def _newton(name: str, trials: int) -> Iterator[Finding]:
    for loss in "linear", "logistic", "poisson":
        yield _replayed(f"{name}, {loss}", partial(_fitted, loss=loss), 1)
    yield _replayed(f"{name}, by person", partial(_fitted, loss="linear", by_person=True), 50)


def _describe(name: str, trials: int) -> Iterator[Finding]:
    def release(added: Floats) -> Any:
        features = {"x": (-1, 1), "z": (0, 1), "y": [0, 1, 2, 1000]}
        public: dict[str, Any] = {"by": "y", "person": "id", "epsilon": 1, "delta": _DELTA}
        return peers.describe(_tables(added, 1), features=features, **public).rows()

    yield _replayed(name, release, 6)


def _colluders_view(method: GradientDescent, rows: int, trials: int) -> Floats:
    """Each honest site's message in each round, less every mask that a colluder can work out.

    The colluders' own noise is known to them, so it is left out. Sums over the honest sites and
    differences between rounds come too, since no score could find them modulo 2^64.
    """
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    keys = [random_bytes(32) for _ in range(_SITES)]
    public = [X25519PrivateKey.from_private_bytes(k).public_key().public_bytes_raw() for k in keys]
    masks = [_masks.Masks(_masks.Secrets(k, me, public), b"audit") for me, k in enumerate(keys)]
    colluders = [masks[site] for site in range(_SITES) if site not in _HONEST]
    seen = np.array(
        [
            [
                masks[site].hide(round, vector)
                + np.sum([own.pair(site, round, trials) for own in colluders], axis=0)
                for round, vector in enumerate(_vectors(method, site, rows * (not site), trials), 1)
            ]
            for site in _HONEST
        ]
    )
    view = np.vstack([*seen, seen.sum(axis=0), seen[:, 0] - seen[:, 1]])
    return view.view(np.int64).T.astype(np.float64)


def _colluding(name: str, trials: int) -> Iterator[Finding]:
    k = _SITES - len(_HONEST)
    method, row = _two_rounds(_SITES, 1, k), f"{name}, {k} of {_SITES}"
    yield sampled(row, _CLAIM, *(_colluders_view(method, rows, trials) for rows in (2, 3)))
    release = partial(_fitted, count=_SITES, loss="linear", colluding=k)
    yield _replayed(row, partial(release, step=1, rounds=2), 1, len(_HONEST))
    yield _replayed(f"{name}, Newton's method", release, 1, len(_HONEST))


CHECKS = [
    Check("peers/minimize", _minimize),
    Check("peers/fit", _fit),
    Check("peers/newton", _newton),
    Check("peers/describe", _describe),
    Check("peers/colluding", _colluding, ("cryptography",)),
]
