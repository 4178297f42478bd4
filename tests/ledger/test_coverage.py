"""A ledger covers its files through moves and growth, and a declaration covers only its own."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from ledger_kit import COUNT, ask, edit, follow, forget, refusal, total, write_policy

import reticent as rt

OLD_LEDGERS = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(name):
    """A new file, whatever had that name before."""
    file, draft = Path(name), Path("draft")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text("p\n1\n")
    draft.replace(file)


def policy_for(name, source, ledger=None):
    file = Path(name).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = ["name = 't'", f"source = '{source}'", "person = 'p'", "limits.max_rows = 1"]
    lines += ["budget.epsilon = 1"] + [f"ledger = '{ledger}'"] * bool(ledger)
    file.write_text("\n".join(lines))
    return file


@pytest.fixture
def policy():
    """It has spent half of x.csv's budget. Nothing has read y.csv."""
    export("x.csv")
    export("y.csv")
    written = policy_for("a.toml", "x.csv")
    ask(written, 0.5)
    return written


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("since", ["unchanged", "exported", "renamed"])
def test_a_ledger_moved_to_another_policy_still_covers_its_first_source(cli, policy, shared, since):
    if shared:
        ask(policy_for("b.toml", "y.csv", "a.ledger"), 0.25)
    if since == "exported":
        export("x.csv")
    if since == "renamed":
        Path("x.csv").rename("z.csv")
        edit(policy, "x.csv", "z.csv")
    rt.move_ledger(policy_for("b.toml", "y.csv"), "a.ledger")
    assert 'ledger = "b.ledger"' in refusal(cli, policy)


def test_a_moved_ledger_still_covers_a_glob_whose_files_were_replaced(cli, policy):
    export("data/jan.csv")
    every = policy_for("all.toml", "data/*.csv")
    ask(every, 0.5)
    rt.move_ledger(policy_for("b.toml", "y.csv"), "all.ledger")
    Path("data/jan.csv").unlink()
    export("data/feb.csv")
    assert "second budget" in refusal(cli, every)


def test_a_moved_folder_still_covers_the_source_of_its_other_policy(cli):
    for name in "xy":
        export(f"{name}.csv")
        ask(policy_for(f"p/{name}.toml", f"../{name}.csv", "both.ledger"), 0.25)
    Path("p").rename("r")
    ask("r/y.toml", 0.25)
    assert 'ledger = "r/both.ledger"' in refusal(cli, policy_for("c.toml", "x.csv"))


@pytest.mark.parametrize("exported", [False, True])
def test_a_copy_that_is_charged_still_covers_the_original_file(cli, tmp_path, exported):
    original = write_policy(tmp_path / "p")
    ask(original, 0.5)
    if exported:
        export("p/t.csv")
    shutil.copytree("p", "q")
    ask("q/t.toml", 0.25)
    Path("p/t.ledger").unlink()
    Path("p/.reticent-record").unlink()
    assert 'ledger = "../q/t.ledger"' in refusal(cli, original)


def test_a_moved_folder_frees_a_place_that_is_already_taken(tmp_path):
    ask(write_policy(tmp_path / "old"), 0.25)
    Path("old").rename("new")
    other = write_policy(tmp_path / "old")
    assert (total("new/t.toml"), total(other)) == (0.25, 0)


def test_a_moved_folder_frees_the_text_of_a_policy_with_no_source(tmp_path):
    frame = pa.table({"p": [1]})
    for name in "first", "second":
        policy = write_policy(tmp_path / "old")
        edit(policy, "source = 't.csv'\n", "")
        rt.open(policy, data=frame).query(COUNT, epsilon=1)
        Path("old").rename(name)
        assert rt.open(f"{name}/t.toml", data=frame).budget()["everyone"]["spent"]["epsilon"] == 1


@pytest.mark.parametrize("source", ["data/*.csv", "data"])
@pytest.mark.parametrize("first_in", ["data", "inbox"])
def test_a_source_that_gains_a_spent_file_is_refused_until_it_goes(cli, source, first_in):
    export("data/jan.csv")
    every = policy_for("all.toml", source)
    table = rt.open(every)
    for _ in range(2):
        table.query(COUNT, epsilon=0.125)
    export(f"{first_in}/feb.csv")
    ask(policy_for("feb.toml", f"{first_in}/feb.csv"), 1)
    Path(f"{first_in}/feb.csv").rename("data/feb.csv")
    assert "data/feb.csv have spent budget" in refusal(cli, every)
    with pytest.raises(rt.PolicyError, match="second budget"):
        table.query(COUNT, epsilon=0.25)
    Path("data/feb.csv").unlink()
    table.query(COUNT, epsilon=0.25)
    assert total(every) == 0.5


def test_a_source_that_gains_an_unspent_file_covers_it(cli):
    export("data/jan.csv")
    every = policy_for("all.toml", "data/*.csv")
    ask(every, 0.25)
    export("data/feb.csv")
    ask(every, 0.25)
    assert "second budget" in refusal(cli, policy_for("feb.toml", "data/feb.csv"))


def test_a_spent_file_that_takes_a_sources_name_is_refused(cli, policy):
    ask(policy_for("b.toml", "y.csv"), 1)
    Path("y.csv").replace("x.csv")
    assert "b.ledger" in refusal(cli, policy)


def ask_old(file):
    name = {"tiers": "people", "individual": "individual"}[Path(file).stem]
    rt.open(file).query(f"SELECT COUNT(*) FROM {name}", epsilon=0.01)


def old_source(folder):
    """The one that both old ledgers have spent on."""
    return Path(folder) / "people.csv"


@pytest.mark.parametrize("first_use", [ask_old, lambda file: rt.open(file).budget()])
def test_old_ledgers_of_one_source_go_on_through_exports_and_a_move(first_use):
    shutil.copytree(OLD_LEDGERS, "old")
    for name in "tiers", "individual":
        first_use(f"old/{name}.toml")
    before = total("old/tiers.toml", "strict")
    shutil.copytree("old", "new")
    shutil.rmtree("old")
    for order in ("tiers", "individual"), ("individual", "tiers"):
        shutil.copy(old_source("new"), "draft")
        Path("draft").replace(old_source("new"))
        for name in order:
            ask_old(f"new/{name}.toml")
    assert total("new/tiers.toml", "strict") == pytest.approx(before + 0.02)


def test_an_old_ledger_that_was_looked_at_is_refused_a_spent_file(policy):
    shutil.copytree(OLD_LEDGERS, "old")
    rt.open("old/tiers.toml").budget()
    Path("x.csv").replace(old_source("old"))
    with pytest.raises(rt.PolicyError, match=r"a\.ledger.*second budget"):
        ask_old("old/tiers.toml")


def test_a_new_budget_for_made_up_data_is_not_one_for_the_real_data(cli, policy):
    Path("a.ledger").rename("kept.ledger")
    edit(policy, "x.csv", "y.csv")
    rt.new_budget(policy)
    ask(policy, 0.25)
    edit(policy, "y.csv", "x.csv")
    follow(cli, refusal(cli, policy), "--new-budget")
    assert total(policy) == 0.25


@pytest.mark.parametrize("taker", ["a", "b"])
def test_ledgers_declared_apart_for_one_source_do_not_share_another(cli, policy, taker):
    rt.new_budget(policy_for("b.toml", "x.csv"))
    ask("b.toml", 0.25)
    ask(policy_for("first.toml", "y.csv", {"a": "b.ledger", "b": "a.ledger"}[taker]), 0.25)
    assert "second budget" in refusal(cli, policy_for(f"{taker}.toml", "y.csv"))


@pytest.mark.parametrize("charged", [False, True])
def test_a_ledger_declared_apart_cannot_take_the_others_place(cli, policy, charged):
    rt.new_budget(policy_for("b.toml", "x.csv"))
    if charged:
        ask("b.toml", 0.25)
    shutil.copy("b.ledger", "a.ledger")
    follow(cli, refusal(cli, policy), "--recover")
    assert total(policy) == 0.5 + 0.25 * charged


@pytest.mark.parametrize("put_back", ["ledger", "folder"])
def test_a_copy_declared_new_cannot_take_the_originals_place(cli, tmp_path, put_back):
    original = write_policy(tmp_path / "p")
    ask(original, 0.25)
    shutil.copytree("p", "q")
    rt.new_budget("q/t.toml")
    ask(original, 0.5)
    if put_back == "ledger":
        Path("q/t.ledger").replace("p/t.ledger")
    else:
        shutil.rmtree("p")
        Path("q").rename("p")
    assert "lacks 1 charge" in refusal(cli, original)


def test_a_new_budget_moves_with_its_folder_before_any_charge(tmp_path):
    ask(write_policy(tmp_path / "old"), 1)
    Path("old/t.ledger").unlink()
    rt.new_budget("old/t.toml")
    Path("old").rename("new")
    ask("new/t.toml", 0.25)
    assert total("new/t.toml") == 0.25


@pytest.mark.parametrize("change", ["export", "file", "move", "records", "declaration"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_ledgers_declared_apart_go_on_as_their_source_changes(
    tmp_path, state_folder, change, order
):
    export("data/jan.csv")
    policies = {name: policy_for(f"{name}.toml", "data/*.csv") for name in "ab"}
    ask(policies["a"], 0.25)
    rt.new_budget(policies["b"])
    ask(policies["b"], 0.25)
    if change == "move":
        policies["b"] = policy_for("far/b.toml", "../data/*.csv")
        rt.move_ledger(policies["b"], "b.ledger")
    if change == "records":
        forget(tmp_path, state_folder)
    if change == "declaration":
        rt.new_budget(policies["a"])
    export("data/jan.csv" if change == "export" else "data/feb.csv")
    for name in order:
        ask(policies[name], 0.25)
    assert [total(each) for each in policies.values()] == [0.5, 0.5]


def test_a_declaration_for_a_glob_does_not_cover_a_third_ledgers_file(cli, policy):
    export("data/jan.csv")
    ask(policy_for("jan.toml", "data/jan.csv"), 1)
    every = policy_for("all.toml", "data/*.csv")
    rt.new_budget(every)
    ask(every, 0.25)
    Path("x.csv").rename("data/feb.csv")
    assert "a.ledger" in refusal(cli, every)


def test_a_ledger_recovered_into_another_keeps_its_source_to_itself(cli, policy):
    other = policy_for("b.toml", "y.csv")
    ask(other, 0.25)
    shutil.copy("b.ledger", "a.ledger")
    rt.recover(policy)
    ask(other, 0.75)
    edit(policy, "x.csv", "y.csv")
    assert "second budget" in refusal(cli, policy)


def inherit(policy, how):
    """Give the policy's ledger the whole history of b.ledger, which has spent 0.25 on y.csv."""
    other = policy_for("b.toml", "y.csv")
    ask(other, 0.25)
    shutil.copy("b.ledger", "a.ledger")
    {"recovery": rt.recover, "declaration": rt.new_budget}[how](policy)
    edit(policy, "x.csv", "y.csv")
    return other


@pytest.mark.parametrize("how", ["recovery", "declaration"])
def test_holding_all_of_anothers_history_gives_no_right_to_its_source(cli, policy, how):
    other = inherit(policy, how)
    assert 'ledger = "b.ledger"' in refusal(cli, policy)
    ask(other, 0.75)


@pytest.mark.parametrize("how", ["recovery", "declaration"])
@pytest.mark.parametrize("back", ["put back", "recovered", "open"])
def test_a_ledger_whose_source_was_taken_over_while_it_was_away_is_refused(cli, policy, how, back):
    other = inherit(policy, how)
    table = rt.open(other)
    table.budget()
    Path("b.ledger").rename("away")
    ask(policy, 0.25)
    if back == "recovered":
        rt.recover(other)
    else:
        Path("away").rename("b.ledger")
    if back == "open":
        with pytest.raises(rt.PolicyError, match="second budget"):
            table.query(COUNT, epsilon=0.75)
    assert 'ledger = "a.ledger"' in refusal(cli, other)


def test_a_ledger_that_lost_one_source_goes_on_with_another(policy):
    inherit(policy, "recovery")
    Path("b.ledger").rename("away")
    ask(policy, 0.25)
    Path("away").rename("b.ledger")
    export("z.csv")
    ask(policy_for("b.toml", "z.csv"), 0.25)
    assert total("b.toml") == 0.5


def test_a_declaration_for_a_file_holds_when_the_ledger_reads_it_through_a_glob(policy):
    rt.new_budget(policy_for("b.toml", "x.csv"))
    ask("b.toml", 0.25)
    ask(policy_for("b.toml", "x*.csv"), 0.25)
    ask("b.toml", 0.25)
    ask(policy, 0.25)
    assert total("b.toml") == total(policy) == 0.75


def test_a_recovery_adds_what_the_ledger_that_was_there_has_spent_in_another_folder(policy):
    ask(policy_for("b.toml", "y.csv"), 0.125)
    elsewhere = policy_for("far/a.toml", "../x.csv")
    shutil.copy("a.ledger", "far")
    ask(elsewhere, 0.25)  # which the record in this folder does not see
    Path("b.ledger").replace("a.ledger")
    assert rt.recover(policy) == 2
    assert total(policy) == 0.875
