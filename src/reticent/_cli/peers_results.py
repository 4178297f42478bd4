"""What the `peers` commands print."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from reticent._cli.options import Format
from reticent._cli.terminal import emit, say, show, table_text
from reticent._tables.render.plain import json_text

if TYPE_CHECKING:
    from reticent.peers._network import Network
    from reticent.peers._vectors import Floats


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


def print_model(network: "Network", columns: Mapping[str, Mapping[str, float]]) -> None:
    given = network.problem.given
    subject = {
        "logistic": f"log-odds of {given.target} > {given.above or 0:g}",
        "linear": f"{given.target}",
        "meeting-point": "meeting point",
    }[given.loss]
    terms = next(iter(columns.values()))
    rows = [[term, *(f"{column[term]:.5g}" for column in columns.values())] for term in terms]
    emit(table_text([subject, *columns], rows, "<" + ">" * len(columns)))


def print_result(
    network: "Network", estimate: "Floats", facts: Mapping[str, object], format: Format
) -> None:
    result = network.problem.describe(estimate)
    if format == "json":
        emit(json_text({"run": network.run, "result": result, **facts}))
    else:
        print_model(network, {"value": result})


def describe_plan(network: "Network") -> None:
    from reticent.peers._descent import Descent
    from reticent.peers._forecast import forecast
    from reticent.peers._regression import Regression

    method, names = network.method, network.names
    rows = [
        [
            name,
            network.sites[name].address,
            str(method.cost(at)),
            ", ".join(
                other for other, hops in zip(names, network.hops[at], strict=True) if hops == 1
            ),
        ]
        for at, name in enumerate(names)
    ]
    emit(table_text(["site", "address", "pays", "neighbours"], rows) + "\n")
    if isinstance(method, Descent):
        show("Protected: each site's whole file, against replacement.")
        for line in str(forecast(method)).splitlines():
            show(line)
    if isinstance(method, Regression):
        show(f"Protected: the presence of each {network.problem.unit} at a site.")
        show(f"Schedule: step {method.step:g}, clip {method.clip:g}, {method.rounds} rounds")
        show(
            f"Noise on the gradient for one row, over all sites and rounds: "
            f"{method.mean_noise:.2g} a coordinate. Near 0.001, expect a close fit; near 0.01, a "
            "rough one, shrunk toward 0."
        )


def warn_if_useless(network: "Network") -> None:
    from reticent.peers._descent import Descent
    from reticent.peers._forecast import forecast

    if isinstance(network.method, Descent) and not forecast(network.method).worthwhile:
        say(
            "Warning: the result is predicted to be no better than the starting point. See "
            "`reticent peers plan`."
        )
