"""What `plan` says of a limit that is not known yet, and when it advises a delta."""

import numpy as np
import pytest
from tables_kit import table

import reticent as rt

pytestmark = pytest.mark.usefixtures("seeded")

COUNT = "SELECT g, COUNT(*) AS n FROM t GROUP BY g"


def heavy(**changes):
    """Simulated people with hundreds of rows each."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(1500), rng.integers(100, 400, 1500))
    data = {"p": person, "g": np.array(["a", "b"])[person % 2], "x": person % 100}
    return table(data, limits={}, **changes)


def notes(receipt):
    return " ".join(receipt["notes"])


def test_a_plan_gives_no_margin_until_a_release_has_chosen_a_limit():
    opened = heavy()
    planned = opened.plan(COUNT, epsilon=1)
    assert planned["errors"]["n"]["margin"] is None
    assert planned["errors"]["n"]["margin_per_row"] == pytest.approx(np.log(20) / 0.9, rel=0.01)
    assert "ask SELECT COUNT(*) FROM t with --max-rows auto" in notes(planned)
    with pytest.raises(rt.QueryError, match="not known yet"):
        opened.plan(COUNT, margin=100)

    opened.query("SELECT COUNT(*) FROM t", epsilon=0.5, id="limit")
    planned = opened.plan(COUNT, epsilon=1)
    assert "like that chosen in release limit" in notes(planned)
    rows = [opened.query(COUNT, epsilon=1).rows[0] for _ in range(5)]
    margin = np.median([(row["n_high"] - row["n_low"]) / 2 for row in rows])
    assert 1 / 2.5 < planned["errors"]["n"]["margin"] / margin < 2.5
    assert opened.plan(COUNT, margin=5000)["errors"]["n"]["margin"] <= 5000


def test_a_limit_chosen_for_fewer_rows_says_nothing_of_all():
    opened = heavy()
    narrow = "SELECT COUNT(*) AS n FROM t WHERE x < 90"
    opened.query(narrow, epsilon=1)
    assert opened.plan(narrow, epsilon=1)["errors"]["n"]["margin"] > 100
    assert opened.plan(COUNT, epsilon=1)["errors"]["n"]["margin"] is None


@pytest.mark.parametrize(("per_group", "advised"), [(1, True), (4, True), (5, False), (100, False)])
def test_a_delta_is_advised_just_where_it_cuts_the_error_by_a_third(per_group, advised):
    columns = {"g": {"keys": [f"k{at}" for at in range(200)]}}
    opened = table(columns=columns, limits={"max_rows": 100, "max_rows_per_group": per_group})
    without, given = opened.plan(COUNT, epsilon=1), opened.plan(COUNT, epsilon=1, delta=1e-6)
    # A margin is 2.12 deviations of Laplace noise, and 1.96 of Gaussian.
    ratio = (given["errors"]["n"]["margin"] / 1.96) / (without["errors"]["n"]["margin"] / 2.118)
    assert (ratio <= 2 / 3) is advised
    assert ("Offering --delta 1e-06" in notes(without)) is advised
    assert ("Offering" in notes(opened.query(COUNT, epsilon=1).receipt)) is advised
    assert "Offering" not in notes(given)
    if advised:
        assert f"by about {1 - ratio:.0%}" in notes(without)
