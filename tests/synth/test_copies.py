"""What a copy keeps of real tables' columns, rules, weights, people and tiers."""

import math
from datetime import date, datetime
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from synth.kit import HUGE, chain, distance, keyed, opened

pytestmark = pytest.mark.usefixtures("seeded")

USUAL = {"epsilon": 1, "delta": 1e-6}


@pytest.mark.parametrize("budget", [USUAL, {"epsilon": 1}], ids=["gaussian", "laplace"])
def test_relationships_are_kept_and_the_receipt_bounds_their_error(budget):
    real = chain(20_000)
    release = opened(real, keyed(real)).synthesize(**budget)
    copy, about = release.to_pandas(), release.receipt["synthetic"]
    assert len(copy) == about["rows"] == pytest.approx(20_000, rel=0.02)
    assert distance(real, copy.apply(np.random.default_rng(0).permutation), "abc") > 0.4
    assert max(distance(real, copy, each) for each in combinations("abcd", 3)) < 0.04
    assert release.receipt["paid"]["everyone"] == {"delta": 0} | budget
    for each in about["measured"]:
        assert distance(real, copy, each["columns"]) <= each["distance_high"] < 0.1
    together = {pair for each in about["measured"] for pair in combinations(each["columns"], 2)}
    assert together ^ set(map(tuple, about["unmeasured"])) == set(combinations("abcd", 2))
    assert {("a", "b"), ("b", "c")} <= together


def test_every_type_comes_out_as_itself_within_its_bounds():
    random, count = np.random.default_rng(1), 6000
    days = random.integers(0, 100, count)
    real = pd.DataFrame(
        {
            "text": random.choice(["é", "b,\n", None], count),
            "flag": days < 30,
            "whole": random.integers(-20, 20, count),
            "count": random.poisson(2, count).astype(float),
            "price": random.uniform(1, 9, count).round(2),
            "ratio": random.uniform(0, 1e-9, count),
            "day": (pd.Timestamp("1969-12-01") + pd.to_timedelta(days, "D")).date,
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(days * 3600, "s"),
            "due": random.choice([date(2024, 1, 2), date(2023, 5, 6)], count),
            "size": random.choice([0.5, 1.5], count),
        }
    )
    columns = {
        "text": {"keys": ["é", "b,\n"]},
        "flag": {"type": "boolean"},
        "whole": {"type": "integer", "bounds": [-10, 1000]},
        "count": {"bounds": [0, 50]},
        "price": {"bounds": [0.07, 10]},
        "ratio": {"bounds": [0, 1e-9]},
        "day": {"bounds": [date(1960, 1, 1), date(1975, 1, 1)]},
        "seen": {"bounds": [datetime(2024, 1, 1), datetime(2024, 12, 31, 23, 59, 59)]},
        "due": {"keys": [date(2024, 1, 2), date(2023, 5, 6)]},
        "size": {"keys": [1.5, 0.5]},
    }
    release = opened(real, columns).synthesize(epsilon=8, delta=1e-6)
    kinds = "string bool int64 int64 double double date32[day] timestamp[us] date32[day] double"
    assert [str(field.type) for field in release.to_arrow().schema] == kinds.split()
    copy, real = release.to_pandas(), real.assign(whole=real.whole.clip(lower=-10))
    assert [name for name in copy if copy[name].isna().any()] == ["text"]
    assert copy.text.isna().mean() == pytest.approx(1 / 3, abs=0.03)
    for name in "text", "flag", "whole", "count", "due", "size":
        assert distance(real, copy, [name]) < 0.06, name
    assert copy.whole.min() == -10
    assert copy.price.equals(copy.price.round(2))
    for name in "price", "ratio", "day", "seen":
        for part in 0.1, 0.5, 0.9:
            value = sorted(copy[name])[int(part * len(copy))]
            assert (real[name] <= value).mean() == pytest.approx(part, abs=0.04), name
    early = copy.day < date(1969, 12, 31)
    assert (early == copy.flag).mean() > 0.85


def test_a_skewed_amount_keeps_its_zeros_quantiles_and_mean_under_loose_bounds():
    random = np.random.default_rng(2)
    rich = random.random(30_000) < 0.3
    amount = np.exp(random.normal(4 + 1.5 * rich, 1)) * (random.random(30_000) > 0.2)
    columns = {"rich": {"type": "boolean"}, "amount": {"bounds": [0, 10**7]}}
    real = pd.DataFrame({"rich": rich, "amount": amount})
    copy = opened(real, columns).synthesize(**USUAL).to_pandas()
    assert (copy.amount == 0).mean() == pytest.approx(0.2, abs=0.01)
    parts = [0.3, 0.5, 0.9, 0.99]
    assert [*copy.amount.quantile(parts)] == pytest.approx([*real.amount.quantile(parts)], rel=0.1)
    means = [[*rows.groupby("rich").amount.mean()] for rows in (copy, real)]
    assert means[0] == pytest.approx(means[1], rel=0.15)


@pytest.mark.parametrize("sign", [1, -1], ids=["upper", "lower"])
def test_a_tail_that_is_too_thin_to_count_keeps_its_part_of_the_mean(sign):
    """Past 400 lie 7% of the rows and half of the sum. Counts alone give a mean 23% too small.

    Copies are off by -2% with a deviation of 4%, so a false alarm needs five standard errors: 3e-7.
    """
    random = np.random.default_rng(0)
    bill = sign * np.minimum(np.exp(random.normal(3.8, 1.5, 15_000)), 2000)
    real = pd.DataFrame({"p": np.arange(15_000) // 5, "k": random.integers(3, size=15_000)})
    columns = {"k": {"keys": [0, 1, 2]}, "bill": {"bounds": sorted([0, sign * 2000])}}
    table = opened(real.assign(bill=bill), columns, person="p", limits={"max_rows": 5})
    copies = [table.synthesize(epsilon=0.7, delta=1e-6).to_pandas().bill for _ in range(5)]
    assert np.mean([each.mean() for each in copies]) == pytest.approx(bill.mean(), rel=0.12)


def test_no_long_tail_is_made_up_under_loose_bounds():
    """About 1 copy in 20,000 takes noise for a far heap, so the middle of three is judged: 1e-8."""
    random = np.random.default_rng(0)
    real = {"even": random.uniform(0, 100, 8000), "height": random.normal(170, 10, 8000)}
    real["capped"] = np.minimum(random.exponential(40, 8000), 100)
    table = opened(real, {name: {"bounds": [0, 1e5]} for name in real})
    copies = [table.synthesize(**USUAL).to_pandas() for _ in range(3)]
    for name, values in real.items():
        mean, top = np.median([(c[name].mean(), c[name].quantile(0.995)) for c in copies], axis=0)
        assert mean == pytest.approx(values.mean(), rel=0.06), name
        assert top < 2 * values.max(), name


def test_the_policys_bins_are_the_models():
    age = np.random.default_rng(0).integers(0, 90, 3000)
    columns = {"age": {"type": "integer", "bounds": [0, 100]}, "adult": {"type": "boolean"}}
    table = opened({"age": age, "adult": age >= 17}, columns, synth={"bins": {"age": [17, 67]}})
    release = table.synthesize(**HUGE)
    copy = release.to_pandas()
    assert release.receipt["synthetic"]["measured"][0]["cells"] == 6
    assert ((copy.age >= 17) == copy.adult).mean() > 0.999


def test_many_keys_of_which_few_are_common():
    keys = [f"k{at}" for at in range(3000)]
    at = np.random.default_rng(0).zipf(1.7, 20_000) % 3000
    real = pd.DataFrame({"key": np.array(keys)[at], "odd": at % 2 == 1})
    table = opened(real, {"key": {"keys": keys}, "odd": {"type": "boolean"}})
    copy = table.synthesize(**USUAL).to_pandas()
    assert distance(real, copy, ["key"]) < 0.08
    assert copy.odd[copy.key == "k1"].mean() > 0.98 > 0.02 > copy.odd[copy.key == "k2"].mean()


def test_no_row_is_impossible_though_noise_and_real_rows_say_otherwise():
    random = np.random.default_rng(4)
    age, start = random.integers(0, 80, 3000), random.uniform(0, 50, 3000)
    married = np.where(age < 15, random.random(3000) < 0.3, random.random(3000) < 0.6)
    real = {"age": age, "status": np.where(married, "married", "single"), "start": start}
    real |= {"stop": start + random.exponential(3, 3000), "other": start}
    columns = {name: {"bounds": [0, 100]} for name in real}
    columns["status"] = {"keys": ["married", "single", "widowed"]}
    rules = ["15 > age AND status IN ('married', 'widowed') OR other > 200", "t.stop < start -- no"]
    table = opened(real, columns, synth={"impossible": rules})
    release = table.synthesize("age,status,start,stop", rows=20_000, **USUAL)
    for copy in release.to_pandas(), release.sample(5000).to_pandas():
        assert set(copy.status[copy.age < 15]) == {"single"}
        assert (copy.stop >= copy.start).all()
        possible = (age >= 15) | ~married
        assert (copy.age < 15).mean() == pytest.approx((age[possible] < 15).mean(), abs=0.04)
    assert len(release.to_arrow()) == 20_000


def test_survey_weights_shape_the_rows_and_do_not_come_out():
    city = np.arange(8000) % 2 == 0
    real = {"city": city, "w": np.where(city, 900, 100)}
    table = opened(real, {"city": {"type": "boolean"}, "w": {"bounds": [0, 1000]}}, weight="w")
    release = table.synthesize(**USUAL)
    copy = release.to_pandas()
    assert (list(copy), copy.city.mean()) == (["city"], pytest.approx(0.9, abs=0.01))
    assert len(copy) == pytest.approx(8000, rel=0.06)
    assert release.receipt["synthetic"]["population"] == pytest.approx(4e6, rel=0.05)
    for notes in release.receipt["notes"], table.synthesize(plan=True, **USUAL)["notes"]:
        assert "Real rows count by w, clamped to 0..1000." in notes
        assert "Intervals cover" not in str(notes)
    plain = table.synthesize(weighted=False, **USUAL).to_pandas()
    assert plain.city.mean() == pytest.approx(0.5, abs=0.02)
    assert np.average(plain.city, weights=plain.w) == pytest.approx(0.9, abs=0.02)


def test_one_person_with_many_rows_counts_for_the_limit_and_the_id_stays_in():
    real = {"P": [*range(1, 101), *[0] * 5000], "k": [0] * 100 + [1] * 5000}
    columns = {"k": {"keys": [0, 1]}, "P": {"bounds": [0, 100]}}
    release = opened(real, columns, person="p").synthesize(max_rows=25, **HUGE)
    assert release.to_pandas().value_counts().to_dict() == {(0,): 100, (1,): 25}
    assert "rows are unlinked" in str(release.receipt["notes"])
    assert "taken about 98% off" in str(release.receipt["notes"])


def test_a_limit_is_chosen_if_none_is_declared():
    real = chain(24_000).assign(p=np.arange(24_000) // 3)
    release = opened(real, keyed(real[["a", "b"]]), person="p").synthesize(**USUAL)
    assert 1 <= release.receipt["limits"]["chosen"]["the marginals"] <= 8
    assert distance(real, release.to_pandas(), "ab") < 0.03
    assert len(release.to_arrow()) == pytest.approx(24_000, rel=0.15)


TIERS = {"strict": {"epsilon": 1}, "open": {"epsilon": math.inf}}


def test_only_the_tiers_that_pay_are_copied_and_the_tier_stays_in():
    real = {"tier": ["strict", "open", "strict"] * 100, "k": [*"xyz"] * 100}
    columns = {"k": {"keys": [*"xyz"]}, "tier": {"keys": list(TIERS)}}
    table = opened(
        real, columns, budget={"column": "tier", "tiers": TIERS}, read={"warnings": False}
    )
    release = table.synthesize(epsilon=1e6, tiers="open")
    assert release.to_pandas().value_counts().to_dict() == {("y",): 100}
    assert table.budget()["strict"]["spent"]["epsilon"] == 0


def test_people_who_cannot_pay_are_left_out_and_the_rest_pay_once():
    real = {"p": range(200), "k": [0, 1] * 100}
    budget = {"epsilon": 1.5e6, "accounting": "individual"}
    table = opened(real, {"k": {"keys": [0, 1]}}, person="p", budget=budget)
    table.query("SELECT COUNT(*) FROM t WHERE k = 0", epsilon=1e6)
    release = table.synthesize(epsilon=1e6, max_rows=1)
    assert release.to_pandas().value_counts().to_dict() == {(1,): 100}
    assert [table.balance(who)["spent"]["epsilon"] for who in (0, 1)] == [1e6, 1e6]
    assert "People may be missing" in str(release.receipt["notes"])


def test_a_focus_is_measured_though_it_would_never_be_chosen():
    random = np.random.default_rng(5)
    real = pd.DataFrame({name: random.integers(2, size=4000) for name in "abcdefgh"})
    real["c"] = real.a ^ real.b
    release = opened(real, keyed(real)).synthesize(focus=[("C", "a", "b"), "h"], **USUAL)
    copy, marginals = release.to_pandas(), release._generator.measurements.marginals[9:]
    assert (copy.a ^ copy.b == copy.c).mean() > 0.97
    assert np.mean([7 in each.columns for each in marginals]) >= 0.45


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("epsilon", [1e-6, 1e6])
def test_next_to_no_rows_still_give_a_valid_copy(count, epsilon):
    real = pa.table(
        {"x": pa.array([None] * count, pa.float64()), "k": pa.array([1] * count, pa.int64())}
    )
    columns = {"x": {"bounds": [-1e300, 1e300]}, "k": {"keys": [1, 2]}}
    table = opened(real.to_pandas(), columns, read={"warnings": False})
    release = table.synthesize(epsilon=epsilon, delta=1e-6, rows=50)
    assert release.to_arrow().shape == (50, 2)
    assert set(release.to_pandas().k.dropna()) <= {1, 2}
    assert ("noise is large" in str(release.receipt["notes"])) == (epsilon < 1 or not count)
    assert release.to_html()


def test_the_bound_covers_nulls_that_the_noise_hides():
    """They are counted under the commonest key, so the noisy counts alone would not show them."""
    real = chain(2000)
    real["a"] = np.where(real.index % 16, 0, np.nan)
    table = opened(real, {"a": {"keys": [0]}} | keyed(real[["b", "c", "d"]]))
    releases = (table.synthesize(epsilon=0.3, delta=1e-6) for _ in range(20))
    release = next(each for each in releases if not each.to_arrow()["a"].null_count)
    measured = release.receipt["synthetic"]["measured"]
    assert all(each["distance_high"] >= 1 / 16 for each in measured if "a" in each["columns"])
    (note,) = (each for each in release.receipt["notes"] if "which the noise hides" in each)
    assert int(note.split("about ")[1].split("%")[0]) >= 6


def test_people_too_few_to_choose_a_limit_are_a_warning():
    real = chain(5000).assign(p=np.arange(5000) // 100)
    table = opened(real, keyed(real[["a"]]), person="p")
    assert "Warning: the people are too few" in str(table.synthesize(**USUAL).receipt["notes"])
    assert "too few" not in str(table.synthesize(max_rows=100, **USUAL).receipt["notes"])


def test_a_column_whose_tail_may_be_lost_is_named():
    random = np.random.default_rng(0)
    real = {"even": random.uniform(0, 1000, 3000), "bill": random.exponential(10, 3000)}
    real["bill"][:10] = 900
    release = opened(real, {name: {"bounds": [0, 1000]} for name in real}).synthesize(**USUAL)
    assert release.to_pandas().bill.mean() < 0.9 * real["bill"].mean()
    assert "The values of bill stop well short" in str(release.receipt["notes"])


def test_a_rule_may_order_booleans():
    real = {"a": np.arange(400) % 2 == 0, "b": np.arange(400) % 4 < 2}
    columns = {name: {"type": "boolean"} for name in real}
    table = opened(real, columns, synth={"impossible": ["a > FALSE AND b <= FALSE"]})
    copy = table.synthesize(**HUGE).to_pandas()
    assert set(copy.value_counts().index) == {(False, False), (False, True), (True, True)}
