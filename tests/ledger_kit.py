"""A small policy on disk, and the refusals that keep its budget from starting again."""

import re
import shlex

from tables_kit import spent

import reticent as rt

COUNT = "SELECT COUNT(*) FROM t"


def write_policy(folder, budget="epsilon = 1"):
    folder.mkdir(exist_ok=True)
    (folder / "t.csv").write_text("p,consent\n1,a\n")
    (folder / "t.toml").write_text(
        f"name = 't'\nsource = 't.csv'\nperson = 'p'\nlimits.max_rows = 1\nbudget = {{ {budget} }}"
    )
    return folder / "t.toml"


def edit(policy, old, new):
    assert old in policy.read_text()
    policy.write_text(policy.read_text().replace(old, new))


def ask(policy, epsilon, **options):
    return rt.open(policy).query(COUNT, epsilon=epsilon, **options)


def total(policy, tier="everyone"):
    return spent(rt.open(policy), tier)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refusal(cli, policy):
    """What a query is told, having checked that it gave no answer and changed no file."""
    before = contents(policy.parent)
    status, output, message = cli("query", policy, COUNT, "--epsilon", "0.1")
    assert (status, output) == (2, "")
    assert contents(policy.parent) == before
    assert "Nothing was charged" in message
    return message


def follow(cli, message, flag):
    """Run the command with this flag just as a refusal spells it. Returns what it says."""
    (command,) = re.findall(rf"`reticent (budget [^`]* {flag}[^`]*)`", str(message))
    status, _, said = cli(*shlex.split(command))
    assert status == 0, said
    return said


def forget(folder, state_folder):
    """Delete both records, which leaves the ledger by itself."""
    (folder / ".reticent-record").unlink(missing_ok=True)
    for file in state_folder.rglob("record.sqlite"):
        file.unlink()
