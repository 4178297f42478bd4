"""Whose a table's rows are cannot change once budget is spent on them."""

import pytest
from tables_kit import policy

from reticent import PolicyError
from reticent._policy import read_policy
from reticent._policy.ledgers import open_ledger
from reticent._tables.release.ownership import hold_to_owners


def through(table, **on):
    return {"through": {"table": table, "on": on}}


TABLES = {"doses": through("t", visit="v", site="s"), "drops": through("doses", dose="d")}


@pytest.fixture
def use(tmp_path):
    def used(read, record=True, name="t", **changes):
        settings = policy(name=name, ledger=tmp_path / "t.ledger", tables=TABLES | changes)
        ledger = open_ledger(known := read_policy(settings))
        hold_to_owners(ledger, known, [read, name], record=record)
        return ledger

    return used


@pytest.mark.parametrize(
    "doses", [through("t", visit="v"), through("t", visit="s", site="v"), {"person": "visit"}]
)
@pytest.mark.parametrize("read", ["doses", "drops"])
def test_a_through_cannot_change_nor_can_a_parents(use, doses, read):
    use("drops")
    was = 'doses. was used with through = { table = "t", on = { "site" = "s", "visit" = "v" } }'
    with pytest.raises(PolicyError, match=was):
        use(read, doses=doses)


def test_a_through_cannot_become_public(use):
    use("drops")
    with pytest.raises(PolicyError, match="cannot change"):
        use("drops", drops={"public": True})


def test_a_person_as_older_ledgers_note_it_cannot_become_a_through(use):
    with use("t").locked() as notes:
        notes.add("joins", {"doses": "p"})
    use("drops", doses={"person": "p"})
    with pytest.raises(PolicyError, match="was used with person = 'p'"):
        use("doses")


def test_what_may_change(use):
    use("drops", record=False, drops={"person": "q"})
    use("doses", drops={"person": "q"})
    entries = len(use("drops").history())
    assert len(use("drops", name="u", doses=through("u", site="s", visit="v")).history()) == entries
