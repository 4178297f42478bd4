"""What the `peers` commands print."""

import hashlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reticent._cli.options import RowFormat
from reticent._cli.terminal import emit, say, show, table_text
from reticent._errors import QueryError
from reticent._tables.render.plain import csv_text, json_text

if TYPE_CHECKING:
    from reticent.peers._network import Network
    from reticent.peers._outcome import Outcome


@contextmanager
def rounds_shown(total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line for each fifth of the run anywhere else."""
    if not sys.stderr.isatty():
        marks = {total * fifth // 5 for fifth in range(1, 6)}

        def line(round: int) -> None:
            if round in marks:
                marks.remove(round)
                say(f"Round {round} of {total}")

        yield line
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(f"{total} rounds", total=total)

    def advance(round: int) -> None:
        bar.update(task, completed=round)
        (bar.start if round < total else bar.stop)()

    try:
        yield advance
    finally:
        bar.stop()


def print_result(
    network: "Network", outcome: "Outcome", facts: Mapping[str, object], format: RowFormat
) -> None:
    from reticent.peers._coefficients import Coefficients
    from reticent.peers._summary import summarise
    from reticent.peers._tabulation import Tabulation

    problem, method, notes = network.problem, network.method, []
    printed: dict[str, object] = {"run": network.run}
    if isinstance(method, Tabulation):
        summary = summarise(method, outcome)
        text, rows = f"{summary}\n", summary.rows()
    else:
        printed["result"] = result = problem.named(outcome.estimate)
        if problem.regression and problem.given.method == "fit":
            fitted = Coefficients(problem.regression, outcome)
            text, rows, notes = f"{fitted}\n", fitted.rows(), fitted.notes
            printed |= {"converged": fitted.converged, "notes": notes}
        else:
            rows = [{"term": term, "value": value} for term, value in result.items()]
            subject = problem.regression.title if problem.regression else "meeting point"
            cells = [[term, f"{value:.5g}"] for term, value in result.items()]
            text = table_text([subject, "value"], cells, "<>")
    if format == "json":
        printed["rows"] = [{key: _strict(value) for key, value in row.items()} for row in rows]
        promise = {"colluding": network.colluding, "promise": network.promise}
        text = json_text(printed | promise | dict(facts))
    elif format == "csv":
        text = csv_text(list(rows[0]), (row.values() for row in rows))
    emit(text)
    for note in notes:
        say(f"Warning: {note}")


def _strict(value: object) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def check_plots(network: "Network", plot: Path | None, forest: Path | None) -> None:
    """Fail now, before any spending, if a plot could not be made later."""
    from reticent.peers._forest import check_forest
    from reticent.peers._plot import check_plot

    problem = network.problem
    if plot:
        if problem.given.method == "describe":
            raise QueryError("describe takes one round, so it has nothing to plot. Remove --plot.")
        check_plot(plot)
    if forest:
        if problem.regression is None or problem.given.method != "fit":
            raise QueryError('Only method = "fit" gives a forest plot. Remove --forest.')
        check_forest(forest, len(problem.regression.lines))


def save_forest(network: "Network", outcome: "Outcome", path: Path | None) -> None:
    from reticent.peers._coefficients import Coefficients
    from reticent.peers._forest import plot_forest

    if path and network.problem.regression:
        plot_forest(path, Coefficients(network.problem.regression, outcome))


def describe_plan(network: "Network") -> None:
    from reticent.peers._descent import Descent
    from reticent.peers._forecast import forecast
    from reticent.peers._gradient import GradientDescent
    from reticent.peers._newton import Newton
    from reticent.peers._outlook import outlooks, table_outlook
    from reticent.peers._tabulation import Tabulation
    from reticent.peers._traffic import bytes_sent

    method, summing = network.method, not isinstance(network.method, Descent)
    rows = [
        [name, site.address, str(method.cost(at)), ", ".join(network.neighbours(at))]
        + ([f"{bytes_sent(network, at):,}"] if summing else [])
        for at, (name, site) in enumerate(network.sites.items())
    ]
    header = ["site", "address", "pays", "talks to"] + ["bytes sent"] * summing
    emit(table_text(header, rows, "<<<<>"[: len(header)]) + "\n")
    if isinstance(method, Descent):
        show("Protected: each site's whole file, against replacement.")
        text = str(forecast(method))
    else:
        show(f"Protected: the presence of each {network.problem.unit} at a site.")
    if isinstance(method, Tabulation):
        text = table_outlook(method)
    elif isinstance(method, Newton):
        unused = "" if network.problem.given.clip is None else " It has no use for clip."
        show(f"Schedule: Newton's method, {method.rounds} rounds.{unused}")
        text = str(outlooks(method.calibration.sites, method.loss, method.terms))
    elif isinstance(method, GradientDescent):
        show(
            f"Schedule: gradient descent, step {method.step:g}, clip {method.clip:g}, "
            f"{method.rounds} rounds. It gives no intervals, which Newton's method would make so:"
        )
        text = str(outlooks(method.calibration.sites, method.loss, method.terms))
    for line in text.splitlines():
        show(line)
    if network.colluding is not None:
        digest = hashlib.sha256(network.fingerprint).hexdigest()[:32]
        show(
            f"The promise rests on every site holding its own key, and this same file. Check with "
            f"each, and not through the organiser, that it sees: {digest}"
        )


def warn_if_useless(network: "Network") -> None:
    from reticent.peers._descent import Descent
    from reticent.peers._forecast import forecast
    from reticent.peers._newton import Newton
    from reticent.peers._outlook import outlooks

    method = network.method
    if isinstance(method, Descent) and not forecast(method).worthwhile:
        say(
            "Warning: the result is predicted to be no better than the starting point. See "
            "`reticent peers plan`."
        )
    if isinstance(method, Newton):
        outlook = outlooks(method.calibration.sites, method.loss, method.terms).chosen
        if not outlook.worthwhile:
            say(f"Warning: {outlook.verdict} See `reticent peers plan`.")
