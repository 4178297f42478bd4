"""`peers`: set up a network of sites, and run or simulate it."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from reticent._cli import peers_setup
from reticent._cli.options import RowFormat
from reticent._cli.peers_results import (
    check_plots,
    describe_plan,
    print_result,
    rounds_shown,
    save_forest,
    warn_if_useless,
)
from reticent._cli.terminal import emit, say, show
from reticent._errors import QueryError

app = typer.Typer(
    name="peers",
    help="Fit, describe or optimise together with other sites, with no coordinator.",
    no_args_is_help=True,
)
app.add_typer(peers_setup.app)

NetworkFile = Annotated[Path, typer.Argument(help="The network file.", show_default=False)]
Plot = Annotated[Path | None, typer.Option(help="Save a plot by round to this .png, .svg or .pdf.")]
Forest = Annotated[Path | None, typer.Option(help="Save a forest plot to this .png, .svg or .pdf.")]
Formatted = Annotated[RowFormat, typer.Option("--format", help="How to print the result.")]
BudgetDelta = Annotated[str, typer.Option(metavar="D", help="The delta of that lifetime budget.")]
_BUDGET_HELP = "The lifetime epsilon of this data, across all runs."


@app.command()
def plan(network: NetworkFile) -> None:
    """Show what a run would cost each site and what to expect. Reads no rows, spends nothing."""
    from reticent.peers._network import read_network

    describe_plan(read_network(network))


@app.command()
def run(
    network: NetworkFile,
    data: Annotated[Path, typer.Argument(help="This site's CSV or Parquet.", show_default=False)],
    key: Annotated[Path, typer.Option(help="This site's .key file.", show_default=False)],
    budget: Annotated[str, typer.Option(metavar="E", help=_BUDGET_HELP, show_default=False)],
    budget_delta: BudgetDelta = "0",
    ledger: Annotated[
        Path | None, typer.Option(help="Default: beside the data, ending in .ledger.")
    ] = None,
    amend: Annotated[
        bool, typer.Option("--amend", help="Record a changed lifetime budget. Spending is kept.")
    ] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="IP[:PORT]", help="Default: loopback, on the listed port.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for a silent neighbour.")] = 600,
    plot: Plot = None,
    forest: Forest = None,
    format: Formatted = RowFormat.table,
) -> None:
    """Run one site on its own file. Run it again to resume, or to see the result again, free."""
    from reticent.peers._keys import read_keys, require_zmq

    require_zmq()
    from reticent._accounting import EVERYONE
    from reticent.peers._network import read_network
    from reticent.peers._outcome import Outcome
    from reticent.peers._plot import plot_rounds
    from reticent.peers._site import Site

    agreed, keys = read_network(network), read_keys(key)
    check_plots(agreed, plot, forest)
    book = ledger or data.resolve().with_suffix(".ledger")
    site = Site(agreed, keys, data, book, (budget, budget_delta), amend)
    agreed = site.network
    if site.journal.charged:
        say(f"{keys.site}: run {agreed.run} is paid for already. Carrying on from the ledger.")
    else:
        warn_if_useless(agreed)
        others = f" once all {len(agreed.names)} sites agree" if agreed.names[1:] else ""
        say(f"{keys.site}: will spend {site.cost}{others}.")
    say(f"{keys.site}: private against {agreed.promise}.")

    with rounds_shown(agreed.method.rounds) as progress:

        def deliver(outcome: Outcome) -> None:
            left = site.ledger.accounts()[EVERYONE].remaining
            facts = {"site": keys.site, "paid": site.cost.to_json(), "remaining": left.to_json()}
            print_result(agreed, outcome, facts, format)
            say(f"{keys.site}: this run cost {site.cost}. Left: {left}.")
            save_forest(agreed, outcome, forest)
            if plot and outcome.gaps is not None:
                plot_rounds(plot, {"Disagreement with neighbours": outcome.gaps})
            elif plot and outcome.path is not None:
                distances = ((outcome.path - outcome.estimate) ** 2).sum(axis=1)
                plot_rounds(plot, {"Distance from the result": distances})

        site.run(deliver, timeout=timeout, listen=listen, progress=progress)


@app.command()
def simulate(
    network: NetworkFile,
    data: Annotated[
        list[Path],
        typer.Argument(help="One file a site, in the network's order; or one file, with --by."),
    ],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names each row's site.")
    ] = None,
    ledger: Annotated[Path | None, typer.Option(help="Default: keep no account.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="E", help=_BUDGET_HELP)] = None,
    budget_delta: BudgetDelta = "0",
    plot: Plot = None,
    forest: Forest = None,
    format: Formatted = RowFormat.table,
) -> None:
    """Run every site in this process, with real noise and no network."""
    from reticent.peers._accounts import charge_simulation
    from reticent.peers._network import read_network
    from reticent.peers._rows import SiteTable

    agreed = read_network(network)
    problem, method = agreed.problem, agreed.method
    expected = len(agreed.names) if by is None else 1
    if not len(data) == len({path.resolve() for path in data}) == expected:
        raise QueryError(
            f"Give a different file for each of {', '.join(agreed.names)}, in that order; or one "
            "file, with --by COLUMN."
        )
    check_plots(agreed, plot, forest)
    files = [SiteTable(path, problem.columns, problem.given.person, by) for path in data]
    warn_if_useless(agreed)
    request = {"method": problem.given.method, "loss": problem.given.loss, **method.settings()}
    lifetime = None if budget is None else (budget, budget_delta)
    charge_simulation(ledger, lifetime, problem.unit, method.costs, request, data)

    sites = [file.read() for file in files] if by is None else files[0].split(agreed.names)
    for name, rows in zip(agreed.names, sites, strict=True):
        if not len(rows.values):
            say(f"(private) Site {name!r} has no usable rows.")
        if rows.left_out:
            say(f"(private) At site {name!r}, {rows.complaint}")
    with rounds_shown(method.rounds) as progress:
        outcome, trace = problem.simulate(method, sites, progress)
    print_result(agreed, outcome, {}, format)
    save_forest(agreed, outcome, forest)
    if ledger is None:
        say("No account was kept. Each simulation that you publish spends the budget again.")
    if plot:
        trace.plot(plot, problem.optimum(method, sites))
        say(f"(private) The error in {plot} is measured from the answer with no privacy.")


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="Keep the network, files and ledgers here.")
    ] = None,
    forest: Forest = None,
) -> None:
    """Fit one model across the six sites of the bundled table, as six processes on loopback."""
    from reticent.peers import _demo
    from reticent.peers._forest import plot_forest
    from reticent.peers._plot import check_plot

    if forest:
        check_plot(forest)
    with tempfile.TemporaryDirectory(prefix="reticent-peers-") as scratch:
        home = folder or Path(scratch)
        network = _demo.set_up(home)
        show(
            "Who sees a doctor in a year, by the percentage of the bill that they pay? Each of the "
            "six sites of the RAND Health Insurance Experiment runs as its own process, with its "
            "own file, key and ledger, and talks only to neighbours on a ring. This is what site1 "
            "says:"
        )
        results = [printed["result"] for printed in _demo.run_sites(home)]
        fitted, table = _demo.compared(home, network)
    emit(f"\n{table}\n\n")
    for note in fitted.notes:
        show(note)
    show(
        f"{results.count(results[0])} of {len(results)} sites hold exactly this model. Every "
        f"person is protected at epsilon {_demo.EPSILON}, delta {_demo.DELTA}, against "
        f"{network.promise}. The masks on their messages cancel in the sum, and the intervals "
        "cover both sampling and the noise that is left. The table is public, so the last column "
        "can be shown."
    )
    if forest:
        plot_forest(forest, fitted)
