"""Limits that a release chooses, the check of what limits cut off, and bounds that are bought."""

import math
from fractions import Fraction

import numpy as np
import pytest
from checks import assert_scale, laplace_cdf, normal_cdf, rate_between
from tables_kit import HUGE, TIERS, plan_of, spent, table, values

import reticent as rt
from reticent._tables.measure import auto_limits, people_count
from reticent._tables.measure.auto_limits import choose_limits
from reticent._tables.measure.limit_check import measure_clipping_losses

COUNT = "SELECT COUNT(*) AS n FROM t"
GAUSSIAN = {"delta": 1e-6, "noise": "gaussian"}


def skewed(people=20_000):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(people), np.ceil(rng.lognormal(1, 1, people)).astype(int))
    return {
        "p": person,
        "x": rng.uniform(0, 150, person.size),
        "g": rng.choice(["a", "b"], person.size),
    }


def test_chosen_limits_beat_a_low_guess_and_a_high_one():
    data = skewed()
    opened = table(data, limits={})

    def error(**options):
        found = [opened.query(COUNT, epsilon=1, **options).rows[0]["n"] for _ in range(9)]
        return np.median(np.abs(np.array(found) - data["p"].size))

    # The limit chosen is near 60, which is off by hundreds; these are off by tens of thousands.
    assert error() < 2500 < min(error(max_rows=4), error(max_rows=10**7))


def test_the_receipt_gives_the_choice_and_the_plan_says_that_one_is_coming():
    opened = table({"p": [1] * 20 + [2], "g": ["a"] * 21})
    planned = opened.plan(COUNT, epsilon=HUGE, max_rows="auto")
    assert planned["limits"]["chosen"] is None
    assert "often about a tenth, chooses" in " ".join(planned["notes"])
    release = opened.query(COUNT, epsilon=HUGE, max_rows="auto")
    chosen = release.receipt["limits"]["chosen"]["COUNT(*)"]
    assert (release.rows[0]["n"], chosen >= 20) == (21, True)
    assert f"up to {chosen:,.0f} rows" in " ".join(release.receipt["notes"])
    assert release.receipt["paid"] == planned["paid"]


def test_a_limit_is_chosen_at_the_rate_that_was_paid_for():
    plan, trials, people = plan_of(table(limits={}), COUNT, epsilon=1), 12_000, 2**30

    def above(at, bounds):  # 100 more people are above the first bound than the 0.83 that may be
        return np.array([10**6 * people, int(100.83 * people)] + [0] * (len(bounds) - 2))

    chosen = [choose_limits(plan, above) for _ in range(trials)]
    assert {each.shares.limits for each in chosen} == {Fraction(20 + 40, 1000)}
    first = sum(each.bounds == (2**30,) for each in chosen)

    def chance(off):  # each rung that nobody needs has log odds of 1.5 against it
        others = sum(math.exp(-1.5 * off * rung) / 2 ** (rung // 8) for rung in range(1, 30))
        return 1 / (1 + others * math.exp(0.04 * off * 100))

    fitting = [rate_between(first, trials, chance(off)) for off in (1, 1.3, 1 / 1.3)]
    assert fitting == [True, False, False]


@pytest.mark.parametrize("parts", [3, 18, 10**30])
@pytest.mark.parametrize("allowed", [0, 7.5])
def test_a_limits_loss_is_that_of_plain_python_and_a_person_adds_at_most_one(parts, allowed):
    rng, rungs = np.random.default_rng(0), range(30)
    needed = rng.integers(0, 32, 60).tolist()  # the lowest rung that holds each person

    def losses(people):
        above = [len(people)] + [sum(each > rung for each in people) for rung in rungs]
        found = auto_limits._losses(np.array(above) * 2**30, allowed, parts)
        return np.array([Fraction(each, parts * 2**30) for each in found])

    assert list(losses(needed)) == [
        max(sum(each > rung for each in needed) - Fraction(allowed), 0)
        + sum(min(Fraction(max(rung - each, 0), parts), 1) for each in needed)
        for rung in rungs
    ]
    for count in range(len(needed)):
        moved = losses(needed[: count + 1]) - losses(needed[:count])
        assert 0 <= min(moved) <= max(moved) <= 1


@pytest.mark.parametrize(
    ("options", "cdf", "people", "scales", "share"),
    [
        ({}, laplace_cdf, 10**6, [1 / 0.02], Fraction(2, 100)),
        ({}, laplace_cdf, -(10**6), [1 / 0.02, 1 / 0.06], Fraction(8, 100)),
        (GAUSSIAN, normal_cdf, 10**6, [4.22468 / 0.01**0.5], Fraction(1, 100)),
        (
            GAUSSIAN,
            normal_cdf,
            -(10**6),
            [4.22468 / s**0.5 for s in (0.01, 0.035)],
            Fraction(45, 1000),
        ),
    ],
)
def test_the_people_are_counted_with_the_noise_that_was_paid_for(
    monkeypatch, options, cdf, people, scales, share
):
    """They are counted again only if they may be too few."""
    plan, counts, real = (
        plan_of(table(limits={}), COUNT, epsilon=1, **options),
        [],
        people_count._count,
    )
    monkeypatch.setattr(people_count, "_count", lambda *e: counts.append(real(*e)) or counts[-1])
    found = {
        people_count.count_people(plan, people * 2**30, shared=False).share for _ in range(6000)
    }
    assert found == {share}
    for noisy, scale in zip(np.reshape(counts, (6000, -1)).T, scales, strict=True):
        assert_scale(noisy - people, cdf, scale)


@pytest.mark.parametrize(
    ("counts", "share", "too_few"),
    [
        ([430], 2, False),
        ([300, 250], 5, False),
        ([300, 150, 200], 11, False),
        ([300, 150, 100], 11, True),
        ([100, 200], 8, False),
        ([100, 100], 8, True),
        ([100, 160, 250], 14, False),
        ([100, 160, 160], 14, True),
    ],
)
def test_the_people_are_counted_again_while_in_doubt_and_each_count_is_paid_for(
    monkeypatch, counts, share, too_few
):
    plan, asked = plan_of(table(limits={}), COUNT, epsilon=1), []
    monkeypatch.setattr(
        people_count, "_count", lambda *e: asked.append(e[2]) or counts[len(asked) - 1]
    )
    found = people_count.count_people(plan, 0, shared=False)
    assert (len(asked), found.too_few) == (len(counts), too_few)
    assert found.share == sum(asked) == Fraction(share, 100)


def test_a_measure_that_next_to_nobody_is_in_gets_a_low_limit():
    sql, trials = "SELECT COUNT(DISTINCT p), SUM(x) FILTER (x > 99) FROM t GROUP BY g", 300
    plan = plan_of(table(limits={}), sql, epsilon=1)

    def above(at, bounds):
        return np.array([5000 * 2**30 * (at == 0)] + [0] * (len(bounds) - 1))

    high = sum(choose_limits(plan, above).rows_each(1) > 8 for _ in range(trials))
    assert rate_between(high, trials, 0, 0.01)


@pytest.mark.parametrize(
    "options", [{}, {"delta": 1e-6, "noise": "gaussian", "check_limits": True}]
)
@pytest.mark.parametrize("people", [0, 30, 300, 10**6])
def test_however_many_people_there_are_the_shares_add_up_to_the_whole(options, people):
    sql = "SELECT COUNT(*), MEDIAN(x), COUNT(DISTINCT p) FROM t GROUP BY g"
    plan = plan_of(table(limits={}), sql, epsilon=1, **options)
    chosen = choose_limits(plan, lambda _, bounds: np.full(len(bounds), people * 2**30))
    assert chosen.taken() == plan.taken() == 1
    assert min(chosen.shares.part, chosen.shares.limits) > 0


def test_a_limit_for_groups_alone_is_refused():
    with pytest.raises(rt.QueryError, match="beside it"):
        table(limits={}).plan(COUNT, epsilon=1, max_rows_per_group=2)


def test_the_check_measures_what_was_cut_off():
    data = {"p": [1] * 6 + [2, 3], "x": [50] * 6 + [130, -10]}
    found = table(data).query("SELECT COUNT(*), SUM(x) FROM t", epsilon=HUGE, check_limits=True)
    figures = [
        (each["cause"], each["unit"], round(each["amount"], 3)) for each in found.receipt["cut_off"]
    ]
    assert figures == [("scaling", "rows", 2), ("clamping", "value", 20)]


def test_the_check_warns_only_when_the_loss_outweighs_the_noise():
    data = skewed()

    def warned(opened, **options):
        release = opened.query(
            "SELECT g, SUM(x) FROM t GROUP BY g", epsilon=20, check_limits=True, **options
        )
        causes = [each["cause"] for each in release.receipt["cut_off"] if each["outweighs_noise"]]
        assert sum(note.startswith("Warning:") for note in release.receipt["notes"]) == len(causes)
        return causes

    assert warned(table(data)) == ["scaling", "clamping"]
    # Noise alone passes for a loss once in a few dozen runs, and nine runs in a row never.
    within = table(data | {"p": np.arange(data["p"].size), "x": data["x"] / 2})
    assert any(warned(within) == [] for _ in range(9))
    assert "cut_off" not in table(data).query(COUNT, epsilon=1).receipt


def test_the_check_has_the_noise_that_was_paid_for():
    plan = plan_of(table(), COUNT, epsilon=1, check_limits=True)
    draws = [measure_clipping_losses(plan, lambda *_: 0)[0].amount for _ in range(6000)]
    assert_scale(draws, laplace_cdf, 4 * 4 / 0.1)


def unknown(cells, **changes):
    return table({"p": range(len(cells)), "v": cells}, columns={"v": {"type": "number"}}, **changes)


@pytest.mark.parametrize(
    ("cells", "bounds"),
    [
        ([3, 40, 100], (0, 100)),
        ([220, 480], (200, 500)),
        ([-7, 0.5], (-10, 0.5)),
        ([-300, -250], (-500, -200)),
        ([0], (0, 1)),
        ([1e-30, math.inf, None], (0, 5e15)),
    ],
)
def test_bought_bounds_hold_what_many_have_and_leave_out_one_persons_value(cells, bounds):
    """Noise adds a bin once in 10,000 times, so a run is taken at its best of three."""
    opened = unknown([*cells * 200, *[7e9] * (len(cells) < 3)])
    found = [tuple(opened.bounds("v", epsilon=1).rows[0].values()) for _ in range(3)]
    assert ("v", *bounds) in found


def test_bought_bounds_are_kept_and_used_until_the_policy_declares_some(tmp_path):
    cells, ledger = [30.0] * 500 + [1e6], tmp_path / "ledger"
    with pytest.raises(rt.QueryError, match="reticent bounds"):
        unknown(cells, ledger=ledger).plan("SELECT SUM(v) FROM t", epsilon=1)
    high = unknown(cells, ledger=ledger).bounds("v", epsilon=1, id="range").rows[0]["high"]
    later = unknown(cells, ledger=ledger)
    assert spent(later) == 1
    assert plan_of(later, "SELECT SUM(v) FROM t", epsilon=1).query.aggregates[0].bounds[1] == high
    assert "bought in release range" in " ".join(
        later.plan("SELECT AVG(v) FROM t", epsilon=1)["notes"]
    )
    declared = table({"p": [1], "v": [30]}, columns={"v": {"bounds": [0, 7]}}, ledger=ledger)
    assert values(declared, "SELECT SUM(v) FROM t") == [(7,)]
    with pytest.raises(rt.QueryError, match="declares none"):
        declared.bounds("v", epsilon=1)


def test_too_few_people_give_no_bounds_and_tiers_pay_alike():
    data = {"p": [1], "v": [5.0], "consent": ["strict"]}
    opened = table(data, columns={"v": {"type": "number"}}, budget=TIERS)
    releases = [opened.bounds("v", share=0.1, noise="laplace") for _ in range(2)]
    assert {cost["epsilon"] for cost in releases[0].receipt["paid"].values()} == {0.1}
    assert any(each.rows == [{"column": "v", "low": None, "high": None}] for each in releases)
