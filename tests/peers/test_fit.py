"""Regression across sites. Each statistical check has the false-alarm rate in checks.py."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from checks import assert_scale, normal_cdf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, special, stats

from reticent import BudgetExceeded, ReticentError, peers
from reticent._accounting import Cost
from reticent._ledger import Ledger, Terms
from reticent._noise.entropy import injected
from reticent.peers import _calibration
from reticent.peers._gossip import CLIP_UNITS
from reticent.peers._losses import LOGISTIC, parse_loss
from reticent.peers._people import number_people
from reticent.peers._records import Records
from reticent.peers._sums import SumMethod

pytestmark = pytest.mark.usefixtures("seeded")

PUBLIC = {"loss": "logistic", "graph": "ring", "epsilon": 1, "delta": 1e-6, "size": 1000}
UNITS = np.array([CLIP_UNITS])
TRUTH = np.array([2.0, -1.5, 0.5, 1.0])


def simulated_sites(sizes, loss="logistic"):
    """Rows of norm near 1, whose distribution differs from site to site."""
    generator, sites = np.random.default_rng(11), []
    for size in sizes:
        x = (generator.normal(size=(size, 4)) + generator.normal(size=4) / 2) / 2.2
        chance = special.expit(x @ TRUTH)
        noisy = x @ TRUTH / 3 + generator.normal(size=size) / 5
        sites.append((x, 1.0 * (generator.random(size) < chance) if loss == "logistic" else noisy))
    return sites


def excess(weights, sites, loss="logistic"):
    x, y = map(np.concatenate, zip(*sites, strict=True))

    def mean_loss(w):
        if loss == "linear":
            return np.mean((x @ w - y) ** 2) / 2
        return -special.log_expit((2 * y - 1) * (x @ w)).mean()

    return mean_loss(weights) - optimize.minimize(mean_loss, np.zeros(4), tol=1e-10).fun


SMALL = simulated_sites([20, 30, 10])


def replayed(sites, **changes):
    with injected(np.random.default_rng(1).bytes):
        return peers.fit(sites, **PUBLIC | {"rounds": 5} | changes).weights


def lost_delta(mu, epsilon):
    a = epsilon / mu - mu / 2
    return stats.norm.cdf(-a) - math.exp(epsilon) * stats.norm.cdf(-a - mu)


@pytest.mark.parametrize("options", [{"step": 1, "rounds": 40}, {}], ids=["descent", "Newton"])
@pytest.mark.parametrize(("colluding", "honest"), [(None, 1), (0, 3), (1, 2)])
def test_the_noise_really_used_meets_each_sites_budget_and_no_more(
    monkeypatch, options, colluding, honest
):
    sigmas, squares, totals = [], np.zeros(3), SumMethod.noisy_totals
    sampler = _calibration.discrete_gaussian

    def noisy_totals(method, round, solver, *rest):
        def measure(records, units):
            squares[:] += sum(each.astype(float) ** 2 for each in units.values())
            return solver.measure(records, units)

        return totals(method, round, SimpleNamespace(measure=measure), *rest)

    monkeypatch.setattr(SumMethod, "noisy_totals", noisy_totals)
    monkeypatch.setattr(
        _calibration, "discrete_gaussian", lambda s, n: sigmas.append(float(s)) or sampler(s, n)
    )
    budgets = {"epsilon": [1, 0.1, 8], "delta": [1e-5, 1e-6, 1e-5]}
    peers.fit(SMALL, **PUBLIC | budgets | options, colluding=colluding)
    assert len(set(sigmas)) == (3 if colluding is None else 1)
    spent = [
        lost_delta(math.sqrt(squares[site] / (honest * sigmas[site] ** 2 - 9)), epsilon) / delta
        for site, (epsilon, delta) in enumerate(zip(*budgets.values(), strict=True))
    ]
    assert max(spent) <= 1
    assert max(spent) > (0.9999 if options else 0.3)  # a discounted site's variance counts less


def test_each_sites_noise_is_the_published_sigma():
    budgets = {"epsilon": [1, 0.1, 8], "delta": [1e-5, 1e-6, 1e-5]}
    result = peers.fit(SMALL, **PUBLIC | budgets, rounds=40, clip=3, step=1)
    published = np.array([3.73063, 36.30469, 0.60023])
    assert result.noise_scales == pytest.approx(3 * math.sqrt(40) * published, rel=1e-5)


@pytest.mark.parametrize(
    ("count", "colluding", "curators"), [(1, None, 1), (4, None, 4), (4, 2, 2)]
)
def test_the_noise_in_the_model_is_a_curators_times_n_over_n_less_k(count, colluding, curators):
    empty = [(np.zeros((0, 20_000)), np.zeros(0))] * count
    weights = peers.fit(empty, **PUBLIC, rounds=1, step=1, clip=2, colluding=colluding).weights
    assert_scale(weights * 1000 * count, normal_cdf, 2 * 4.22468 * math.sqrt(curators))


anything = st.floats() | st.floats(-2, 2)


@pytest.mark.parametrize("loss", ["linear", "logistic"])
@pytest.mark.parametrize("by_person", [False, True])
@given(
    rows=arrays(float, (9, 4), elements=anything),
    point=arrays(float, (1, 3), elements=st.floats(-1e100, 1e100) | st.floats(-2, 2)),
    clip=st.sampled_from([1e-50, 0.01, 1, 1e50]),
)
def test_one_row_or_person_moves_a_total_by_at_most_the_clip(loss, by_person, rows, point, clip):
    ids = np.array([1, 2, 1, 3, 1, 2, 1, 3, 1]) if by_person else np.arange(9)

    def total(kept):
        site, person = (rows[kept, :3], rows[kept, 3]), [ids[kept]] if by_person else None
        return (
            Records([site], parse_loss(loss), person)
            .clipped_totals(point, clip, UNITS)[0]
            .astype(object)
        )

    everyone = total(np.arange(9))
    assert ((everyone - total(ids != 1)) ** 2).sum() <= CLIP_UNITS**2
    assert (everyone - total(ids != 1) == total(ids == 1)).all()
    assert (everyone == total(np.arange(9)[::-1])).all()


def test_totals_are_the_gradient_and_a_person_within_the_clip_counts_in_full():
    x, y = SMALL[0]
    gradient = x.T @ (special.expit(x @ TRUTH) - y)
    for person in None, [np.arange(20) // 2]:
        total = Records([(x, y)], LOGISTIC, person).clipped_totals(TRUTH[None], 5, UNITS)
        assert total[0] * 5 / CLIP_UNITS == pytest.approx(gradient, abs=2e-5)


@pytest.mark.parametrize(
    "ids", [[7] * 100_000, ["7", " 7", "7.0", "7 "] * 25_000, pd.Series([7.0] * 100_000)]
)
def test_a_person_with_very_many_rows_is_scaled_just_enough(ids):
    records = Records([(np.ones((100_000, 4)), np.zeros(100_000))], LOGISTIC, [ids])
    norm = np.linalg.norm(records.clipped_totals(np.zeros((1, 4)), 1, UNITS))
    assert CLIP_UNITS - 5 < norm <= CLIP_UNITS


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", 7, 7.0, np.float32(7), b"7", Decimal("7.00"), "\N{NO-BREAK SPACE}7"],
        ["Jos\xe9", "Jose\u0301"],
        np.array([0.0, -0.0]),
        [10**15, 1e15, "1000000000000000"],
        pa.array(["07", "7"]),
    ],
)
def test_spellings_of_one_id_are_one_person_as_in_a_table(ids):
    rows = len(ids)
    records = Records([(np.ones((rows, 4)), np.zeros(rows))], LOGISTIC, [ids])
    assert (
        CLIP_UNITS - 5
        < np.linalg.norm(records.clipped_totals(np.zeros((1, 4)), 1, UNITS))
        <= CLIP_UNITS
    )


@pytest.mark.parametrize("odd", ["a", 2.5, 2**64, math.inf, b"\xff", "\ud800", True, UUID(int=1)])
@pytest.mark.parametrize("kind", [list, partial(pd.Series, dtype=object)])
def test_one_odd_id_neither_fails_the_run_nor_changes_how_others_are_read(odd, kind):
    ids = [2**60, 2**60 + 1, 2**60, None, math.nan, pd.NA, odd]
    a, b, again, *nulls, last = number_people([kind(ids)], [7])
    assert (again, nulls) == (a, [-1] * 3)
    assert len({-1, a, b, last}) == 4


def test_the_same_id_at_two_sites_is_two_people():
    codes = number_people([np.array([5, 4, 5]), [], pd.Series([4, None], dtype="Int64")], [3, 0, 2])
    assert codes[0] == codes[2] != codes[1]
    assert codes[3] > max(codes[:3])
    assert codes[4] == -1


def test_a_null_or_masked_cell_leaves_out_only_its_row():
    (x, y), *others = SMALL
    frame = pd.DataFrame(x).astype({0: "Float64"})
    frame.iloc[0, 0] = pd.NA
    masked = np.ma.array(y, mask=np.arange(len(y)) == 0)
    expected = replayed([(x[1:], y[1:]), *others])
    for site in (frame, pd.Series(y)), (x, masked):
        assert np.array_equal(replayed([site, *others]), expected)


def test_bad_rows_and_missing_ids_change_nothing_else():
    (x, y), *others = SMALL
    ids = [[f"p{row // 2}" for row in range(len(y))] for _, y in SMALL]
    more_x = np.r_[x, [[np.nan, 1, 1, 1], [np.inf, 0, 0, 0]], np.ones((3, 4))]
    more = [(more_x, np.r_[y, 1, 1, np.nan, 1, 1]), *others]
    more_ids = [[*ids[0], "p1", "q", "p2", None, " "], *ids[1:]]
    assert np.array_equal(replayed(more, person=more_ids), replayed(SMALL, person=ids))


def test_nothing_is_taken_from_the_true_number_of_rows():
    def silent(rows):
        return [(np.zeros((rows, 4)), np.ones(rows))] * 3

    assert np.array_equal(replayed(silent(0), step=1), replayed(silent(300), step=1))


def test_labels_may_be_signs_or_booleans():
    for recode in (lambda y: 2 * y - 1), (lambda y: y > 0):
        assert np.array_equal(replayed([(x, recode(y)) for x, y in SMALL]), replayed(SMALL))


@pytest.mark.parametrize("step", [None, 1.5])
@pytest.mark.parametrize("loss", ["linear", "logistic"])
def test_with_a_huge_epsilon_unequal_sites_reach_scipys_pooled_optimum(loss, step):
    sizes = [900, 50, 100, 40, 200]
    sites = simulated_sites(sizes, loss)
    given = PUBLIC | {"loss": loss, "epsilon": 1e6, "size": sizes}
    result = peers.fit(sites, **given, clip=9, step=step)
    assert excess(result.weights, sites, loss) < (1e-4 if step else 1e-7)
    assert result.converged


@pytest.mark.parametrize(("loss", "graph"), [("linear", "changing"), ("logistic", "ring")])
def test_the_defaults_work_untuned(loss, graph):
    # The excess is near a chi-squared on 4 degrees with a mean under 4e-4; 0.006 is beyond 1e-9.
    sites = simulated_sites([1500] * 8, loss)
    result = peers.fit(sites, **PUBLIC | {"loss": loss, "graph": graph})
    assert excess(result.weights, sites, loss) < 0.006
    assert excess(np.zeros(4), sites, loss) > 0.06


@pytest.mark.parametrize("epsilon", [10, 1e4, 1e9])
def test_a_target_with_no_error_converges(epsilon):
    sites = [(x, x @ TRUTH) for x, _ in simulated_sites([1000] * 3)]
    result = peers.fit(sites, **PUBLIC | {"loss": "linear", "epsilon": epsilon})
    assert result.converged
    assert result.weights == pytest.approx(TRUTH, abs=1e-3)


def test_the_graph_changes_nothing():
    sites, line = simulated_sites([50] * 40), [(at, at + 1) for at in range(39)]
    for graph in "ring", "grid", line, lambda round: [line[round % 39]] * 3:
        assert np.array_equal(replayed(sites, graph=graph), replayed(sites, graph="complete"))


def test_noise_that_cancels_brings_many_small_sites_near_one_holder():
    # The excess is near a chi-squared on 4 degrees with a mean under 6e-5; 1e-3 is beyond 1e-9.
    sites = simulated_sites([200] * 100)
    masked = peers.fit(sites, **PUBLIC | {"size": 200}, colluding=10)
    assert excess(masked.weights, sites) < 1e-3
    assert (masked.colluding, "at most 10 of the 100 sites" in masked.promise) == (10, True)
    plain = peers.fit(sites, **PUBLIC | {"size": 200})
    assert (plain.standard_errors > 1.5 * masked.standard_errors).all()
    assert (plain.colluding, "all the other sites" in plain.promise) == (None, True)


def test_columns_far_from_centred_and_of_any_size_need_no_care():
    # As above, with a mean under 1e-4.
    sites = simulated_sites([5000] * 4)
    shifts, scales = np.array([2000, 0, -5, 3e5]), np.array([3, 1e-6, 1, 1e5])
    moved = [(np.c_[x * scales + shifts, np.ones(len(y))], y) for x, y in sites]
    result = peers.fit(moved, **PUBLIC | {"size": 5000}, colluding=1)
    assert excess(result.weights[:4] * scales, sites) < 2e-3
    assert (result.converged, result.notes) == (True, [])


@pytest.mark.parametrize(
    "options",
    [{"rounds": 1}, {"step": 0.01, "rounds": 50}, {"step": 1e4, "rounds": 50}, {"epsilon": 1e-3}],
)
def test_a_run_that_has_not_converged_says_so(caplog, options):
    result = peers.fit(simulated_sites([4000] * 4), **PUBLIC | {"size": 4000} | options)
    assert not result.converged
    assert "has not converged" in caplog.text
    assert "has not converged" in str(result)
    assert np.isinf([result.low, result.high]).all()


@pytest.mark.parametrize(("shift", "scale"), [(0, 0.1), (3, 50)])
def test_many_terms_get_gradient_descent_on_centred_rows_and_a_note(shift, scale):
    z = np.random.default_rng(0).normal(size=(600, 101))
    given = PUBLIC | {"loss": "linear", "epsilon": 1e6, "size": 600}
    result = peers.fit([((z + shift) * scale, (z[:, 0] - z[:, 1]) / 10)], **given)
    assert result.weights * scale * 10 == pytest.approx(np.r_[1, -1, np.zeros(99)], abs=0.1)
    assert "no intervals" in result.notes[0]


@pytest.mark.parametrize("colluding", [None, 1])
def test_a_site_with_a_tiny_budget_does_not_drown_the_others(colluding):
    # Counted in full, its noise alone would be 0.3 a coordinate on a gradient of at most 1.
    # Discounted, the excess is a bias and a chi-squared, each under 4e-4; 0.01 is beyond 1e-9.
    sites = simulated_sites([2000] * 4)
    result = peers.fit(
        sites, **PUBLIC | {"epsilon": [4, 4, 4, 0.001], "size": 2000}, colluding=colluding
    )
    assert excess(result.weights, sites) < 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": "logisitc"}, "Did you mean 'logistic'"),
        ({"delta": 0}, "delta above 0"),
        ({"delta": 1}, "delta must be"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"size": [1, 2]}, "2 values for 3"),
        ({"size": None}, "size is missing"),
        ({"clip": 0}, "clip must be"),
        ({"colluding": 3}, "from 0 to 2"),
        ({"colluding": True}, "whole number"),
        ({"target": "y"}, "Give features"),
        ({"exposure": [1, 2, 3]}, "for a Poisson model"),
        ({"loss": "poisson", "exposure": [[1], [2], [3]]}, "one number a row"),
        ({"sites": SMALL[:1], "graph": "rnig"}, "Did you mean 'ring'"),
        ({"rounds": 0}, "rounds must be"),
        ({"graph": [(0, 1)]}, "not connected"),
        ({"sites": [*SMALL, (np.ones((3, 5)), np.ones(3))]}, "Site 3 has 5 features"),
        ({"sites": [*SMALL, (np.ones((3, 4)), np.ones(2))]}, "one value a row"),
        ({"sites": [*SMALL, ([["secret"] * 4], [1])]}, "real numbers"),
        ({"sites": [*SMALL, ([[1, 2], [1]], [1, 0])]}, "rectangular"),
        ({"sites": []}, r"\(X, y\) pairs"),
        ({"person": "id"}, "one list of ids a site"),
        ({"person": [[1], [2], [3]]}, "one id a row"),
        ({"person": [dict.fromkeys(range(len(y)), "ann") for _, y in SMALL]}, "one id a row"),
        ({"person": [[[1]] * len(y) for _, y in SMALL]}, "one id a row"),
        ({"epsilon": {1: 0.1, 2: 0.1, 3: 0.1}}, "agents' order, not a dict"),
        ({"epsilon": {3, 2, 1}}, "agents' order, not a set"),
        ({"epsilon": pd.DataFrame(np.full((3, 3), 0.1), columns=[1, 2, 3])}, "agents' order"),
        ({"graph": [(0, 10**400)]}, "graph must be"),
        ({"ledger": 5}, "path of a file"),
    ],
)
def test_bad_input_is_refused_before_any_spending(tmp_path, changes, message):
    account = {"ledger": tmp_path / "a.ledger", "budget": (5, 1e-5)}
    with pytest.raises(ReticentError, match=message) as error:
        peers.fit(**{"sites": SMALL} | PUBLIC | account | changes)
    assert "secret" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_ledger_is_charged_for_a_person_at_one_site_only(tmp_path):
    path, ids = tmp_path / "a.ledger", [np.arange(len(y)) for _, y in SMALL]
    replayed(SMALL, person=ids, epsilon=[1, 2, 1], ledger=path, budget=(3, 1e-5))
    with pytest.raises(BudgetExceeded):
        replayed(SMALL, person=ids, epsilon=1.5, ledger=path, budget=(3, 1e-5))
    opening, charge = Ledger(path, Terms("", {})).history()
    assert opening.request["terms"]["unit"] == "one person's rows at one site"
    assert str(charge.paid["everyone"]) == "epsilon 2, delta 1e-06"


def test_a_ledger_of_personal_balances_is_refused_by_name(tmp_path):
    limits = {"everyone": Cost(Fraction(3), Fraction("1e-5"))}
    ledger = Ledger(tmp_path / "a.ledger", Terms("row", limits, accounting="individual"))
    with ledger.locked() as notes:
        notes.add("balances", {})
    with pytest.raises(ReticentError, match="counts something else: row with a balance each"):
        replayed(SMALL, ledger=ledger.path, budget=(3, 1e-5))


def test_a_ridge_must_be_one_number():
    with pytest.raises(ReticentError, match="ridge must be"):
        peers.logistic(SMALL, ridge=np.zeros(4))
