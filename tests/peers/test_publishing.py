"""Named columns, intervals, predictions, the forest plot and the descriptive table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_scale, normal_cdf, rate_between
from scipy import special

from reticent import ReticentError, peers
from reticent.peers._calibration import Calibration, parse_sites
from reticent.peers._columns import parse_features
from reticent.peers._rows import Rows
from reticent.peers._tabulation import Tabulation

pytestmark = pytest.mark.usefixtures("seeded")

FEATURES = {"age": (18, 90), "sex": ["female", "male"], "stage": [1, 2, 3]}
PUBLIC = {"graph": "ring", "epsilon": 1, "delta": 1e-6, "size": 1000, "features": FEATURES}
EXACT = {"epsilon": 1e9}
TRUTH = np.array([-2, 0.03, 0.5, -0.4, 0.7])
MEANS = {"linear": lambda margins: margins, "logistic": special.expit, "poisson": np.exp}
MODELS = {
    "linear": {"loss": "linear", "target": "y", "target_bounds": (-10, 10)},
    "logistic": {"loss": "logistic", "target": "y"},
    "poisson": {"loss": "poisson", "target": "y", "exposure": "years"},
}


def study(loss, count=3000, seed=0):
    """A simulated table, and its design matrix."""
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": generator.normal(50, 12, count).clip(18, 90),
            "sex": generator.choice(["female", "male"], count),
            "stage": generator.choice([1, 2, 3], count, p=[0.5, 0.3, 0.2]),
            "years": generator.uniform(0.5, 3, count),
            "id": np.arange(count) // 9 * 3 + np.arange(count) % 3,
        }
    )
    x = np.c_[np.ones(count), rows.age, rows.sex == "male", rows.stage == 2, rows.stage == 3]
    means = MEANS[loss](x @ TRUTH)
    if loss == "poisson":
        rows["y"] = generator.poisson(means * rows.years)
    else:
        noisy = means + generator.normal(size=count)
        rows["y"] = noisy if loss == "linear" else generator.random(count) < means
    return rows, x


def dealt(rows):
    return [rows[site::3] for site in range(3)]


def plain_fit(loss, rows, x, clusters):
    """Maximum likelihood, with the usual cluster-robust standard errors."""
    weights, y = np.zeros(5), rows.y.to_numpy(float)
    exposure = rows.years.to_numpy() if loss == "poisson" else 1
    for _ in range(30):
        means = MEANS[loss](x @ weights) * exposure
        slopes = {"linear": 1, "logistic": means * (1 - means), "poisson": means}[loss]
        inverse = np.linalg.inv(x.T * slopes @ x)
        weights = weights + inverse @ x.T @ (y - means)
    scores = pd.DataFrame(x * (y - means)[:, None]).groupby(np.asarray(clusters)).sum().to_numpy()
    return weights, np.sqrt(np.diag(inverse @ scores.T @ scores @ inverse)), means


@pytest.mark.parametrize("person", [None, "id"])
@pytest.mark.parametrize("loss", MODELS)
def test_with_a_huge_epsilon_the_table_is_the_usual_one(loss, person):
    rows, x = study(loss)
    weights, errors, means = plain_fit(loss, rows, x, rows.id if person else rows.index)
    model = peers.fit(dealt(rows), **PUBLIC | MODELS[loss] | EXACT, person=person)
    assert model.terms == ["(intercept)", "age", "sex: male", "stage: 2", "stage: 3"]
    assert model.weights == pytest.approx(weights, rel=2e-3)
    assert model.standard_errors == pytest.approx(errors, rel=0.02)
    assert model.high - model.low == pytest.approx(3.92 * errors, rel=0.02)
    assert model.predict(rows) == pytest.approx(means, rel=2e-3, abs=1e-3)
    assert model.errors(weights)[-1] < 1e-5
    if ratio := {"logistic": "odds_ratio", "poisson": "rate_ratio"}.get(loss):
        table = pd.DataFrame(model.rows())
        assert list(table[ratio]) == pytest.approx(np.exp(weights), rel=5e-3)
        assert list(table[f"{ratio}_high"]) == pytest.approx(np.exp(model.high))


@pytest.mark.parametrize("loss", MODELS)
def test_intervals_cover_the_truth_where_the_noise_is_most_of_the_error(monkeypatch, loss):
    """The five terms of a study are not independent, so each study gives one trial."""
    generator, errors, runs = np.random.default_rng(1), [], 150

    def quick(calibration, sites, width):
        noise = generator.normal(0, float(calibration.sigmas[0]), (len(sites), width))
        return noise.astype(np.int64)

    monkeypatch.setattr(Calibration, "draw", quick)
    given = {"loss": loss, "graph": "ring", "epsilon": 0.4, "delta": 1e-6, "size": 3000}
    for seed in range(runs):
        rows, x = study(loss, seed=seed)
        exposure = [rows.years] if loss == "poisson" else None
        model = peers.fit([(x, rows.y)], **given, exposure=exposure)
        errors.append((model.weights - TRUTH) / model.standard_errors)
    errors = np.array(errors)
    assert (errors != 0).mean() > 0.7  # the rest are open
    for term in errors.T:
        assert rate_between((np.abs(term) < 1.96).sum(), runs, 0.95, 1)
    # Over 500 errors, their root mean square is within 0.2 of its expectation but for 1e-6.
    assert 0.65 < np.sqrt(np.mean(errors[errors != 0] ** 2)) < 1.2


def test_a_level_that_nobody_has_and_a_repeated_column_get_no_interval(caplog):
    rows = study("logistic", 9000)[0].assign(twin=lambda rows: rows.age)
    features = FEATURES | {"stage": [1, 2, 3, 4], "twin": (18, 90)}
    given = PUBLIC | MODELS["logistic"] | {"features": features, "size": 3000, "epsilon": 8}
    model = peers.fit(dealt(rows), **given)
    open_ended = [
        term for term, high in zip(model.terms, model.high, strict=True) if high == np.inf
    ]
    # The intercept is at an age of 0, and for one seed in six the noise hides it along with age.
    assert open_ended in (["age", "stage: 4", "twin"], ["(intercept)", "age", "stage: 4", "twin"])
    assert f"The noise hides {'; '.join(open_ended)}." in caplog.text


def fits_with_a_level(outcome, share, runs, **given):
    """Of simulated studies, whose terms are a constant, a number and a level with this share."""
    generator = np.random.default_rng(0)
    for _ in range(runs):
        x = np.c_[np.ones(6000), generator.uniform(-1, 1, 6000), generator.random(6000) < share]
        rows = {"x": x[:, 1], "level": x[:, 2], "y": outcome(generator, x)}
        features = {"x": (-1, 1), "level": {"levels": [0, 1]}}
        yield peers.fit([rows], **PUBLIC | {"features": features, "size": 6000} | given)


@pytest.mark.parametrize(
    ("loss", "truth", "term"),
    [
        ("logistic", [0, 1e4, 0], 1),
        ("logistic", [-30, 0, 60], 2),
        ("logistic", [0, 1, -30], 2),
        ("poisson", [0, 0.5, -30], 2),
        ("poisson", [-30, 0, 0], 0),
    ],
)
def test_a_perfect_predictor_has_no_far_end(loss, truth, term):
    def outcome(generator, x):
        means = MEANS[loss](x @ truth)
        return generator.poisson(means) if loss == "poisson" else generator.random(len(x)) < means

    for model in fits_with_a_level(outcome, 0.3, 3, loss=loss, target="y", epsilon=30):
        assert model.low[term] <= truth[term] <= model.high[term]
        assert model.notes


def test_a_level_with_no_events_keeps_its_near_end_and_spoils_no_other_term(tmp_path):
    def outcome(generator, x):
        return (generator.random(len(x)) < 0.4) & (x[:, 2] == 0)

    (model,) = fits_with_a_level(outcome, 0.3, 1, loss="logistic", target="y", epsilon=30)
    assert np.isfinite([*model.low[:2], *model.high]).all()
    assert model.rows()[2]["odds_ratio_low"] == 0 < model.rows()[2]["odds_ratio_high"] < 0.05
    assert "open at one end for level: 1." in str(model)
    model.forest(tmp_path / "f.svg")
    assert "open at one end" in (tmp_path / "f.svg").read_text()


def test_a_rare_level_beyond_the_residual_clip_gets_no_narrow_wrong_interval():
    def outcome(generator, x):
        return x @ [0, 1, 50] + generator.normal(size=len(x))

    given = {"loss": "linear", "target": "y", "target_bounds": (-10, 100), "epsilon": 1.5}
    for model in fits_with_a_level(outcome, 0.01, 12, **given):
        margin = 5 * model.standard_errors[2]  # so that a sound interval fails at under 1e-7
        assert model.low[2] - margin <= 50 <= model.high[2] + margin


def test_a_rare_event_and_a_large_count_are_reached():
    rows, x = study("poisson")
    for factor in 0.02, 5e3:
        rows["y"] = np.random.default_rng(0).poisson(np.exp(x @ TRUTH) * rows.years * factor)
        model = peers.fit(dealt(rows), **PUBLIC | MODELS["poisson"] | EXACT)
        rows["y"] /= factor
        expected = plain_fit("poisson", rows, x, rows.index)[0] + np.eye(5)[0] * np.log(factor)
        assert model.weights == pytest.approx(expected, abs=0.01)


def test_tables_as_users_hold_them_give_one_result(tmp_path, caplog):
    rows, given = study("logistic", 900)[0], PUBLIC | MODELS["logistic"] | EXACT
    clean = peers.fit(dealt(rows), **given).weights
    a, b, c = dealt(rows)
    odd = pd.DataFrame({"age": [40, None, 40], "sex": ["?", "male", None], "stage": 1, "y": True})
    a = pd.concat([a.assign(sex=" " + a.sex.str.upper(), stage=a.stage * 1.0), odd])
    a.to_csv(tmp_path / "a.csv", sep=";", index=False)
    sites = [tmp_path / "a.csv", pl.DataFrame(b.to_dict("list")), c.astype({"sex": "category"})]
    assert peers.fit(sites, **given).weights == pytest.approx(clean, rel=1e-3)
    assert "(private) Rows are left out" in caplog.text
    assert "3 at site 0" in caplog.text


@pytest.mark.parametrize("levels", [{"levels": [0, 1]}, [False, True]])
@pytest.mark.parametrize("cells", [[True, False, True], [1.0, 0.0, 1.0], ["TRUE", "0", " 1"]])
def test_true_and_1_are_one_level(levels, cells):
    table = described([{"smokes": cells}], features={"smokes": levels}, by="smokes")
    assert list(table.estimate) == pytest.approx([1, 2, 3], abs=0.01)


def test_predict_keeps_the_order_clamps_and_marks_what_it_cannot_read():
    rows = study("poisson", 600)[0]
    features = FEATURES | {"age": {"bounds": (18, 90), "per": 10}}
    model = peers.fit(dealt(rows), **PUBLIC | MODELS["poisson"] | EXACT | {"features": features})
    new = {"age": [200, 90, 80, 50], "sex": ["Male", "male", "male", "x"], "stage": [1] * 4}
    old, capped, younger, unknown = model.predict(new, exposure=1)
    assert (old, np.isnan(unknown)) == (capped, True)
    assert capped / younger == pytest.approx(model.rows()[1]["rate_ratio"])
    assert model.predict(pa.table(new | {"years": [2] * 4}))[0] == pytest.approx(2 * old)
    with pytest.raises(ReticentError, match="no column 'years'"):
        model.predict(new)


def test_the_forest_plot_shows_each_line_as_text(tmp_path):
    rows = study("logistic", 900)[0].replace({"male": r"$\oops{$ <b>"})
    features = FEATURES | {"sex": ["female", r"$\oops{$ <b>"], "stage": [1, 2, 3, 4]}
    model = peers.fit(dealt(rows), **PUBLIC | MODELS["logistic"] | EXACT | {"features": features})
    model.forest(tmp_path / "f.svg")
    drawn, ratio = (tmp_path / "f.svg").read_text(), model.rows()[4]["odds_ratio"]
    for words in (
        "Odds ratio",
        "1 (reference)",
        "oops",
        f"{ratio:.1f} (",
        "(unknown)",
        "noise hides",
    ):
        assert words in drawn
    assert "intercept" not in drawn


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": ["age"]}, "must map each column"),
        ({"features": {"age": (90, 18)}}, "low below high"),
        ({"features": {"age": "0:100"}}, "needs public bounds"),
        ({"features": {"sex": ["male"]}}, "2 to 1,000 levels"),
        ({"features": {"sex": [None, "male"]}}, "words or numbers"),
        ({"features": {"aeg": (0, 1)}}, "Did you mean 'age'"),
        ({"features": {"y": (0, 1)}}, "not for the target"),
        ({"target": None}, "needs target"),
        ({"loss": "linear"}, "needs target_bounds"),
        ({"loss": "poisson", "target_bounds": (-1, 5)}, "cannot go below 0"),
        ({"exposure": "years"}, "exposure has no meaning"),
        ({"person": [[1], [2], [3]]}, "must name a column"),
        ({"sites": study("logistic", 9)[0]}, "list of data frames"),
        ({"sites": [(np.ones((2, 2)), np.ones(2))]}, "must be a data frame"),
    ],
)
def test_bad_input_is_refused_before_any_spending(tmp_path, changes, message):
    given = {"sites": dealt(study("logistic", 9)[0])} | PUBLIC | MODELS["logistic"] | changes
    with pytest.raises(ReticentError, match=message):
        peers.fit(**given, ledger=tmp_path / "a.ledger", budget=(5, 1e-5))
    assert not list(tmp_path.iterdir())


def test_the_plan_predicts_how_much_wider_the_intervals_get():
    rows, x = study("logistic", 6000)
    given = {"loss": "logistic", "epsilon": 1, "delta": 1e-6, "size": 1000}
    plan = peers.plan_fit(6, terms=5, colluding=2, **given)
    assert (plan.chosen.noise, plan.other.noise) == pytest.approx([1.5**0.5, 6**0.5])
    sites = [(x[site::6], rows.y[site::6]) for site in range(6)]
    usual = plain_fit("logistic", rows, x, rows.index)[1]
    for outlook in plan.chosen, plan.other:
        model = peers.fit(sites, graph="ring", colluding=outlook.colluding, **given)
        widening = np.median(model.standard_errors / usual)
        assert widening == pytest.approx(np.hypot(1, outlook.error), rel=0.4)
        assert outlook.promise == model.promise


def described(sites, **options):
    given = {"features": FEATURES, "by": "sex", "epsilon": 1e9, "delta": 1e-6} | options
    table = pd.DataFrame(peers.describe(sites, **given).rows()).fillna({"group": "All"})
    return table.fillna({"column": "", "level": ""}).set_index(list(table.columns[:4]))


def test_the_descriptive_table_is_what_pandas_gives():
    rows = study("logistic", 900)[0]
    table = described(dealt(rows), colluding=1).estimate
    for group, part in [*rows.groupby("sex"), ("All", rows)]:
        expected = {
            ("", "", "count"): len(part),
            ("age", "", "mean"): part.age.mean(),
            ("age", "", "sd"): part.age.std(ddof=0),
            ("stage", "3", "count"): (part.stage == 3).sum(),
            ("stage", "2", "share"): (part.stage == 2).mean(),
        }
        assert {key: table[group, *key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_a_person_counts_once_however_many_rows_they_have():
    rows = {
        "id": [1, 1, 1, 1, 2],
        "age": [20, 30, 40, 30, 60],
        "sex": ["female", "male"] * 2 + ["male"],
        "stage": [1] * 5,
    }
    table = described([rows], person="id").estimate
    assert table["All", "", "", "count"] == pytest.approx(2, abs=0.01)
    assert table["female", "", "", "count"] == pytest.approx(0.5, abs=0.01)
    assert table["All", "age", "", "mean"] == pytest.approx(45, abs=0.1)


def test_the_descriptive_tables_noise_and_intervals():
    groups = 1000
    age = np.random.default_rng(0).uniform(30, 90, 200)
    rows = pd.DataFrame({"g": np.repeat(np.arange(groups), 200), "age": np.tile(age, groups)})
    features = {"g": list(range(groups)), "age": (18, 90)}
    table = described([rows], features=features, by="g", epsilon=1).drop("All", level="group")
    for name, truth in ("count", 200), ("mean", age.mean()), ("sd", age.std()):
        found = table.xs(name, level="statistic")
        hits = ((found.low <= truth) & (truth <= found.high)).sum()
        assert rate_between(hits, groups, 0.95, 0.99 if name == "sd" else 0.95)
    levels = parse_features({"g": list(range(groups)), "h": list(range(20))})
    method = Tabulation(parse_sites(2, 1, 1e-6, 1, 0), levels, "g")
    records = method.records([Rows(np.zeros((0, 2)), None)] * 2, False)
    assert_scale(method.simulate(records).estimate.ravel(), normal_cdf, 4.22468 * 2**0.5)


def test_an_empty_group_shows_no_mean():
    rows = study("logistic", 900)[0].assign(sex="male")
    summary = peers.describe([rows], features=FEATURES, by="sex", epsilon=1, delta=1e-6)
    (line,) = (line for line in str(summary).splitlines() if line.startswith("age, mean"))
    assert line.split()[2] == "?"
