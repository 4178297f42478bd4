"""`budget`, `history` and `show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import reticent
from reticent._cli import options
from reticent._cli.results import Destination, presentation
from reticent._cli.terminal import emit, prose, say, table_text
from reticent._errors import QueryError, summary
from reticent._tables.render.plain import json_text
from reticent._tables.render.wording import amount_text, cost_unit

if TYPE_CHECKING:
    from reticent._accounting import Account
    from reticent._ledger.verifying import Verified

app = typer.Typer()


@app.command()
def budget(
    policy: options.Policy,
    amend: Annotated[
        bool, typer.Option("--amend", help="Record the policy's changed budget. Spending is kept.")
    ] = False,
    person: Annotated[
        str | None, typer.Option(metavar="ID", help="One person's own balance. It is private.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="First check the ledger against its own history.")
    ] = False,
    move_from: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Move this ledger to where the policy looks for it."),
    ] = None,
    recover: Annotated[
        bool,
        typer.Option("--recover", help="Add the charges that a lost or restored ledger lacks."),
    ] = False,
    new_budget: Annotated[
        bool,
        typer.Option("--new-budget", help="Declare that no other ledger's spending counts here."),
    ] = False,
    format: options.Formatted = options.Format.table,
) -> None:
    """Show each tier's lifetime budget, what it has spent and what is left."""
    from reticent._ledger.store import is_database
    from reticent._policy.ledgers import is_ledger

    # A ledger that is given alone has no policy to show it by, so its own history does.
    verify = verify or (is_database(policy) and not (move_from or recover or new_budget))
    direct = bool(verify or move_from or recover or new_budget) and is_ledger(policy)
    if direct and (amend or person is not None):
        raise QueryError("--amend and --person need the policy file. Give that instead.")
    if new_budget and (move_from or recover or amend):
        raise QueryError(
            "--new-budget does not go with --move-from, --recover or --amend. Give one at a time."
        )
    if move_from:
        reticent.move_ledger(policy, move_from)
        say(f"Moved {move_from}, with all that it has spent.")
    if recover:
        _recover(policy)
    if new_budget:
        reticent.new_budget(policy)
        say(f"The budget of {policy} is now its own: no other ledger's spending counts in it.")
    found = _verify(policy, direct) if verify else None
    if found and (direct or (found.behind and not amend and person is None)):
        _print_accounts(found.accounts, format)
    elif not direct:
        _show_budget(reticent.open(policy), amend, person, format)


def _show_budget(
    table: "reticent.Table", amend: bool, person: str | None, format: options.Format
) -> None:
    if amend:
        changes = table.amend()
        say(f"Amended: {summary(changes)}." if changes else "The ledger agrees with the policy.")
    if person is not None:
        balance = table.balance(person)
        say("(private) This is for that person alone: it shows whether they are in the table.")
        emit(json_text(balance) if format == "json" else prose(_balance_text(balance)))
        return
    _print_accounts(table._ledger.accounts(), format)


def _recover(file: Path) -> None:
    from reticent._ledger.refusals import counted

    if (added := reticent.recover(file)) is None:
        say("The ledger holds all that it is known to have spent. Nothing was changed.")
    else:
        say(
            f"Recovered the cost of {counted(added)}. Lost answers stay lost, and an unfinished "
            "training or peers' run cannot go on."
        )


def _verify(file: Path, direct: bool) -> "Verified":
    """Verify a policy's ledger, or a ledger itself, as peers have."""
    from reticent._ledger.refusals import counted
    from reticent._ledger.verifying import verify
    from reticent._policy import read_policy

    policy = None if direct else read_policy(file)
    found = verify(Path(policy.ledger), policy.spark_folder) if policy else verify(file)
    say(f"Verified: the accounts follow from the history of {counted(found.charges)}.")
    if found.seal:
        say(f"Seal {found.seal[0]} is {found.seal[1]}. Keep it elsewhere, to notice a rewrite.")
    else:
        say("This ledger has no seals, so only its amounts were checked. Its next write seals it.")
    for remark in found.remarks:
        say(remark)
    if found.behind:
        say(f"{found.behind} It takes no charge until --recover adds what it lacks.")
    return found


def _print_accounts(found: "dict[str, Account]", format: options.Format) -> None:
    from reticent._accounting import movers_note

    accounts: dict[str, dict[str, Any]] = {
        name: account.to_json() | ({"remaining": None} if account.individual else {})
        for name, account in found.items()
    }
    rows = [[name, *map(amount_text, account.values())] for name, account in accounts.items()]
    unit = cost_unit(next(iter(accounts.values()))["limit"])
    header = ["tier", f"lifetime {unit}", "spent", "left"]
    if unit == "rho":
        header.append("epsilon so far")
        for row, account in zip(rows, accounts.values(), strict=True):
            row.append(f"{account['spent']['epsilon']:.6g} of {account['limit']['epsilon']}")
    emit(json_text(accounts) if format == "json" else table_text(header, rows, "<>>>>"))
    if note := movers_note(found):
        say(note)


def _balance_text(balance: dict[str, Any]) -> str:
    unit = cost_unit(balance["spent"])
    spent = f"(private) This person has spent {unit} {amount_text(balance['spent'])}"
    if balance["tier"] is None:
        return f"{spent}. They are not in the table now, or have no valid tier."
    limit, left = amount_text(balance["limit"]), amount_text(balance["remaining"])
    return f"{spent}. Their tier is {balance['tier']}. Lifetime budget: {limit}. Left: {left}."


@app.command()
def history(policy: options.Policy, format: options.Formatted = options.Format.table) -> None:
    """List every charge, oldest first."""
    entries = reticent.open(policy).history()
    served = any("analyst" in entry for entry in entries)
    rows = [
        [
            entry["id"],
            entry["time"][:16].replace("T", " "),
            amount_text(
                max(entry["paid"].values(), key=lambda cost: cost[cost_unit(cost)], default=None)
            ),
            "yes" if entry["answered"] else "no",
            *[entry.get("analyst", "")] * served,
            " ".join(_question(entry["kind"], entry["request"]).split()),
        ]
        for entry in entries
    ]
    units = [cost_unit(cost) for entry in entries[:1] for cost in entry["paid"].values()]
    header = ["id", "time (UTC)", f"most {[*units, 'epsilon'][0]} paid", "answered"]
    header += ["analyst", "question"] if served else ["question"]
    emit(json_text(entries) if format == "json" else table_text(header, rows, "<<>"))


def _question(kind: str, request: dict[str, Any]) -> str:
    if "queries" in request:
        return f"queries {', '.join(request['queries'])}"
    if kind == "census":
        return f"census {', '.join(request['levels'])}" + " (exact totals)" * ("exact" in request)
    if kind == "synth":
        return f"synth {', '.join(request.get('columns', ['all columns']))}"
    return str(request.get("sql", f"{kind} {request.get('column', '')}"))


@app.command()
def show(
    policy: options.Policy,
    id: Annotated[
        str, typer.Argument(help="The release's id, from `history`.", show_default=False)
    ],
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="One query of a release of several.")
    ] = None,
    format: options.RowsFormatted = None,
    output: options.Output = None,
    title: options.Title = None,
    label: options.Labels = None,
    percent: options.Percent = None,
) -> None:
    """Print a stored release again, free."""
    release = reticent.open(policy).show(id)._part(part)
    wanted = presentation(title, label, percent)
    wanted.check(release._columns)
    Destination(policy, format, output, wanted, several=bool(release.parts)).send(release)
