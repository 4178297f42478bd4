"""Masks that cancel, noise in shares, and the bound on what one person adds to any sum."""

import hashlib
import hmac
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from checks import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse.csgraph import connected_components

from reticent import PolicyError
from reticent._accounting import share_sigma, sum_departure, summed_mu
from reticent.peers import _centring, _scales, _scores
from reticent.peers._calibration import parse_sites
from reticent.peers._keys import new_keys
from reticent.peers._losses import parse_loss
from reticent.peers._masks import Masks, Secrets
from reticent.peers._newton import Newton
from reticent.peers._records import Records
from reticent.peers._regression import Regression
from reticent.peers._results import model
from reticent.peers._tree import distances, joined, spanning_tree

KEYS = [new_keys(f"s{at}") for at in range(5)]
PUBLIC = [keys.public for keys in KEYS]
ZEROS = np.zeros(2_000, dtype=np.uint64)


def masks(me, session=b"run"):
    return Masks(Secrets(KEYS[me].secret, me, PUBLIC), session)


def uniform(words):
    return fits(words / 2.0**64, lambda share: share)


def test_masks_from_zeromqs_keys_cancel_exactly_and_only_all_together():
    values = np.random.default_rng(0).integers(-(2**60), 2**60, (5, 2_000))
    hidden = np.array([masks(me).hide(3, values[me].view(np.uint64)) for me in range(5)])
    assert np.array_equal(hidden.sum(axis=0).view(np.int64), values.sum(axis=0))
    for count in range(1, 5):
        assert uniform(hidden[:count].sum(axis=0))


def test_one_honest_stranger_keeps_a_site_hidden_from_everyone_else():
    known = sum(masks(colluder).pair(0, 1, ZEROS.size) for colluder in (1, 3, 4))
    assert uniform(masks(0).hide(1, ZEROS) + known)
    assert not (masks(0).hide(1, ZEROS) + known + masks(2).pair(0, 1, ZEROS.size)).any()


def test_masks_differ_by_round_and_session_and_then_do_not_cancel():
    first = masks(0).hide(1, ZEROS)
    assert uniform(first - masks(0).hide(2, ZEROS))
    assert uniform(first - masks(0, b"other").hide(1, ZEROS))
    assert uniform(
        masks(0, b"other").hide(1, ZEROS) + sum(masks(me).hide(1, ZEROS) for me in range(1, 5))
    )


def chacha_block(key, counter, nonce):
    """From Bernstein's description, with a 64-bit counter and nonce."""
    block = b"expand 32-byte k" + key + counter.to_bytes(8, "little") + nonce.to_bytes(8, "little")
    start = np.frombuffer(block, "<u4").tolist()
    x = list(start)
    columns = [(at, 4 + at, 8 + at, 12 + at) for at in range(4)]
    diagonals = [(at, 4 + (at + 1) % 4, 8 + (at + 2) % 4, 12 + (at + 3) % 4) for at in range(4)]
    for a, b, c, d in (columns + diagonals) * 10:
        for p, q, r, turn in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
            x[p] = (x[p] + x[q]) % 2**32
            x[r] ^= x[p]
            x[r] = (x[r] << turn | x[r] >> 32 - turn) % 2**32
    return b"".join(((u + v) % 2**32).to_bytes(4, "little") for u, v in zip(x, start, strict=True))


def test_a_mask_is_what_the_manual_says():
    shared = Secrets(KEYS[1].secret, 1, PUBLIC).shared[3]
    extracted = hmac.digest(hashlib.sha256(b"run").digest(), shared, "sha256")
    key = hmac.digest(extracted, b"reticent peers mask 2 1 3\x01", "sha256")
    expected = chacha_block(key, 0, 7) + chacha_block(key, 1, 7)
    assert masks(1).pair(3, 7, 16).astype("<u8").tobytes() == expected


def test_a_key_that_gives_a_known_secret_is_refused():
    with pytest.raises(PolicyError, match="No secret can be agreed"):
        Secrets(KEYS[0].secret, 0, [PUBLIC[0], bytes(32)])


@pytest.mark.parametrize(("sigma", "shares"), [(0.5, 2), (0.6, 5), (1, 4)])
def test_the_bound_for_sums_of_discrete_gaussians_against_exact_convolution(sigma, shares):
    with mpmath.workdps(40):

        def chances(variance, reach):
            weights = [
                mpmath.exp(-mpmath.mpf(x * x) / (2 * variance)) for x in range(-reach, reach + 1)
            ]
            return np.array(weights) / sum(weights)

        one = total = chances(mpmath.mpf(sigma) ** 2, 15)
        for _ in range(shares - 1):
            total = np.convolve(total, one)
        whole, middle = chances(shares * mpmath.mpf(sigma) ** 2, 15 * shares), 15 * shares
        gap = max(abs(mpmath.log(r)) for r in (total / whole)[middle - 10 : middle + 11])
    assert (
        sum_departure(Fraction(sigma), shares) / 1000
        < gap
        <= sum_departure(Fraction(sigma), shares) / 2
    )


@pytest.mark.parametrize("shares", [1, 90, 10**4])
def test_shares_add_up_to_the_noise_that_is_needed(shares):
    sigma = share_sigma(2**64, Fraction(1, 4), shares)
    assert float(sigma) * math.sqrt(shares) == pytest.approx(4 * 2**32, rel=1e-7)
    assert summed_mu(2**64, sigma, shares) <= Fraction(1, 4) * (1 + Fraction(1, 10**12))
    assert share_sigma(1, Fraction(100), shares) >= 5
    with pytest.raises(ValueError, match="narrow"):
        summed_mu(1, Fraction(1), 100)


anything = st.floats() | st.floats(-3, 3)
sizes = st.sampled_from([1e-60, 0.01, 1, 30, 1e60])


@pytest.mark.parametrize("loss", ["linear", "logistic", "poisson"])
@settings(max_examples=40)
@given(
    rows=arrays(float, (7, 4), elements=anything),
    state=arrays(float, (3, 2), elements=anything),
    bounds=st.builds(_scores.Bounds, sizes, sizes, sizes, sizes),
    by_person=st.booleans(),
    on_logs=st.booleans(),
)
def test_one_person_moves_each_block_by_at_most_its_units(
    loss, rows, state, bounds, by_person, on_logs
):
    """In any state at all, since colluders can feed a site any totals."""
    loss, ids = parse_loss(loss), np.array([1, 2, 1, 3, 1, 2, 1]) if by_person else np.arange(7)
    query = _scores.Query(state[0], state[1:], bounds, loss.range, False)
    units = np.array([2**32 - 5])
    names = ["gradient", "hessian", "variance", *_scores.HISTOGRAMS]

    def totals(kept):
        site, person = (rows[kept, :2], rows[kept, 2]), [ids[kept]] if by_person else None
        records = Records([site], loss, person, [rows[kept, 3]])
        blocks = _scores.measure(
            records, query, dict.fromkeys(names, units), on_logs and loss.name == "poisson"
        )
        blocks |= _scales.measure(records, dict.fromkeys(["magnitudes", "ties"], units))
        blocks |= {
            "centring " + name: block
            for name, block in _centring.measure(
                records, dict.fromkeys(["mean", "lengths"], units)
            ).items()
        }
        return {name: block[0].astype(object) for name, block in blocks.items()}

    everyone, others, backwards = totals(np.arange(7)), totals(ids != 1), totals(np.arange(7)[::-1])
    for name, block in everyone.items():
        assert ((block - others[name]) ** 2).sum() <= int(units[0]) ** 2, name
        assert (block == backwards[name]).all(), name


@pytest.mark.parametrize("loss", ["linear", "logistic", "poisson"])
def test_false_totals_spoil_the_model_and_nothing_else(loss):
    generator, regression = np.random.default_rng(0), Regression(parse_loss(loss), 3)
    for trial in range(20):
        method = Newton(parse_sites(3, 1, 1e-6, 10 ** (trial % 7), 1), regression.loss, 3)
        solver = method.solver()
        for round in range(1, method.rounds + 1):
            total = generator.integers(-(2**63), 2**63, method.width(round)) >> 3 * trial
            total *= generator.random(total.size) < generator.choice([0, 0.05, 1])
            method.update(round, solver, total.view(np.uint64))
        assert np.isfinite(model(regression, method, solver.result()).weights).all()


@pytest.mark.parametrize(("graph", "depth"), [("ring", 15), ("grid", 5), ("complete", 1)])
def test_the_tree_uses_the_graphs_edges_and_is_as_shallow_as_can_be(graph, depth):
    hops = distances(joined(graph, 30), 30)
    parents = spanning_tree(hops).parents
    (below,) = np.nonzero(parents >= 0)
    assert (len(below), set(hops[below, parents[below]])) == (29, {1})
    edges = np.zeros((30, 30))
    edges[below, parents[below]] = 1
    assert connected_components(edges, directed=False)[0] == 1
    assert distances(np.array([below, parents[below]]), 30)[np.argmin(parents)].max() == depth
