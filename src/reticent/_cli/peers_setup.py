"""`peers init` and `peers keygen`."""

import csv
import re
from pathlib import Path
from typing import Annotated

import typer

from reticent._cli.terminal import say
from reticent._errors import QueryError

app = typer.Typer()

_FIRST_PORT = 7401
_EACH = "Once for all sites, or once for each."


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write the network file and keys.")],
    site: Annotated[
        list[str],
        typer.Option(metavar="NAME[=HOST:PORT]", help="Once for each site. Default: loopback."),
    ],
    feature: Annotated[
        list[str],
        typer.Option(
            metavar="COLUMN=LOW:HIGH[/PER]|A,B,...",
            help="A column and its public bounds, or its levels with the reference first.",
        ),
    ],
    epsilon: Annotated[list[float], typer.Option(metavar="E", help=f"The run's cost. {_EACH}")],
    loss: Annotated[
        str | None, typer.Option(help="linear, logistic, poisson or meeting-point.")
    ] = None,
    colluding: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            help="Let noise cancel, and be private only while at most K sites pool what they see.",
        ),
    ] = None,
    delta: Annotated[
        list[float] | None, typer.Option(metavar="D", help=f"For fit and describe. {_EACH}")
    ] = None,
    size: Annotated[
        list[float] | None,
        typer.Option(metavar="PEOPLE", help=f"Rough and public; for fit. {_EACH}"),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN[=LOW:HIGH]", help="With bounds, for linear.")
    ] = None,
    above: Annotated[
        float | None, typer.Option(help="For logistic: a target above this is a yes. Default: 0.")
    ] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For poisson: each row's time at risk.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For describe: the feature to group by.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Who is protected, except by minimize.")
    ] = None,
    one_row_per_person: Annotated[
        bool, typer.Option("--one-row-per-person", help="In place of --person.")
    ] = False,
    method: Annotated[
        str | None,
        typer.Option(
            help="fit and describe protect each person, minimize a site's whole file. Default: "
            "fit, except for a meeting point."
        ),
    ] = None,
    graph: Annotated[str, typer.Option(help="ring, grid, complete, random or changing.")] = "ring",
    clip: Annotated[
        float | None, typer.Option(help="For gradient descent: the most that one person counts.")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(help="Default: chosen from the public sizes.")
    ] = None,
    public_key: Annotated[
        list[Path] | None, typer.Option(help="The .pub file of a site that made its own key.")
    ] = None,
) -> None:
    """Write a network file, and a key pair for each site that has not sent its own."""
    from reticent.peers._setup import NETWORK_FILE, create_network

    addresses, features = _by_name(site, "--site"), _by_name(feature, "--feature")
    columns = {
        "epsilon": _for_each(epsilon, len(site), "--epsilon"),
        "delta": _for_each(delta, len(site), "--delta"),
        "size": _for_each(size, len(site), "--size"),
    }
    sites = {
        name: {"address": address or f"127.0.0.1:{_FIRST_PORT + at}"}
        | {key: values[at] for key, values in columns.items()}
        for at, (name, address) in enumerate(addresses.items())
    }
    column, _, limits = (target or "").partition("=")
    problem = {
        "method": method or ("minimize" if loss == "meeting-point" else "fit"),
        "loss": loss,
        "person": person,
        "one_row_per_person": one_row_per_person or None,
        "target": column or None,
        "target_bounds": _bounds(column, limits)
        if limits or (column and loss == "linear")
        else None,
        "above": above,
        "exposure": exposure,
        "by": by,
        "clip": clip,
        "rounds": rounds,
    }
    declared = {name: _feature(name, text) for name, text in features.items()}
    network = create_network(folder, problem, declared, sites, graph, public_key or (), colluding)
    say(f"Wrote {folder / NETWORK_FILE}. Every site needs a copy.")
    if len(public_key or ()) < len(sites):
        say(f"Give each new .key file in {folder} to its own site alone, and keep no copy.")
    if colluding is not None and len(sites) - len(public_key or ()) > 1:
        say(
            "Warning: whoever holds a site's .key file counts as that site, and with these keys "
            "could take the masks off. For real data, have each site run `reticent peers keygen`, "
            "and give --public-key."
        )
    say(f"See what to expect with: reticent peers plan {folder / NETWORK_FILE}")
    budget = "--budget E" + (" --budget-delta D" if network.method.cost(0).delta else "")
    say(f"Then at each site: reticent peers run {NETWORK_FILE} DATA --key KEY {budget}")


@app.command()
def keygen(
    site: Annotated[str, typer.Argument(help="This site's name.", show_default=False)],
    folder: Annotated[Path, typer.Option(help="Where to write the two files.")] = Path(),
) -> None:
    """Make a site's own key pair, so that nobody else ever holds the secret half."""
    from reticent.peers._documents import write_documents
    from reticent.peers._keys import new_keys

    write_documents(folder, new_keys(site).documents())
    say(f"Keep {folder / site}.key secret. Send {folder / site}.pub to whoever runs `peers init`.")


def _by_name(items: list[str], flag: str) -> dict[str, str]:
    values = {name: value for name, _, value in (item.partition("=") for item in items)}
    if len(values) < len(items):
        raise QueryError(f"{flag} gives one name twice. Give each once.")
    return values


def _for_each(values: list[float] | None, sites: int, flag: str) -> list[object]:
    if values and len(values) not in (1, sites):
        raise QueryError(f"{flag} is given {len(values)} times for {sites} sites. {_EACH}")
    return [values[at % len(values)] if values else None for at in range(sites)]


def _feature(column: str, text: str) -> object:
    if "," in text and not re.fullmatch(r"[-+\d.,]+:[-+\d.,/]+", text):  # 0:1,5 is no two levels
        return next(csv.reader([text], skipinitialspace=True))
    bounds, slash, per = text.partition("/")
    try:
        return (
            {"bounds": _bounds(column, bounds), "per": float(per)}
            if slash
            else _bounds(column, text)
        )
    except ValueError:
        raise QueryError(
            f"{column!r} needs public bounds or levels. Write it as {column}=0:100, as "
            f"{column}=0:100/10 for a coefficient per 10, or as {column}=no,yes."
        ) from None


def _bounds(column: str, text: str) -> list[float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise QueryError(f"{column!r} needs public bounds. Write it as {column}=0:100.") from None
    return [low, high]
