"""`analysts` and `serve`."""

import signal
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reticent._cli import options
from reticent._cli.terminal import emit, say, table_text
from reticent._errors import PolicyError
from reticent._extras import require
from reticent._server.limits import Limits
from reticent._tables.render.plain import json_text
from reticent._tables.render.wording import amount_text, cost_unit

if TYPE_CHECKING:
    from reticent._ledger import Ledger

app = typer.Typer()
analysts = typer.Typer(help="Say who may use the service, and how much.", no_args_is_help=True)
app.add_typer(analysts, name="analysts")

Name = Annotated[str, typer.Argument(help="The analyst's name.", show_default=False)]


def _limit(help: str, least: float = 1) -> Any:
    panel = "What deadlines are set by. Give round numbers, as analysts learn them"
    return typer.Option(metavar="N", min=least, max=10**12, help=help, rich_help_panel=panel)


@app.command()
def serve(
    policy: options.Policy,
    host: Annotated[str, typer.Option(help="Any but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8730,
    tls_cert: Annotated[Path | None, typer.Option(help="A certificate, in PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key, in PEM.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="State that a proxy in front provides TLS.")
    ] = False,
    most_rows: Annotated[int, _limit("In each table.")] = Limits.most_rows,
    most_rows_each: Annotated[
        int | None, _limit("Of one person. It allows joins of many rows to many.")
    ] = None,
    longest_text: Annotated[int, _limit("In bytes, of a cell.")] = Limits.longest_text,
    longest_wait: Annotated[
        int, _limit("Refuse queries that could take more seconds.")
    ] = Limits.longest_wait,
    slower: Annotated[float, _limit("Multiply deadlines, on a slow machine.")] = Limits.slower,
) -> None:
    """Answer analysts over HTTP, in a browser or a notebook, without showing them the rows."""
    for library in "litestar", "uvicorn":
        require(library)
    from reticent._policy import read_policy
    from reticent._server.listening import Address, Listener
    from reticent._server.service import Service

    limits = Limits(most_rows, most_rows_each, longest_text, longest_wait, slower)
    ledger, read = _ledger(policy), read_policy(policy)
    ledger.accounts()
    listener = Listener(Service(read, limits), Address(host, port, tls_cert, tls_key, behind_proxy))

    def started() -> None:
        say(f"Serving {read.name} at {listener.url} until Ctrl-C.")
        if not any(each.token for each in ledger.analysts().values()):
            say("Nobody can sign in yet. Run: reticent analysts add POLICY NAME --epsilon E")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        listener.run(started)
    say("Stopped.")


@analysts.command()
def add(
    policy: options.Policy,
    name: Name,
    epsilon: Annotated[str, typer.Option(metavar="E", help="The most that they may spend in all.")],
    delta: Annotated[str | None, typer.Option(metavar="D", help="For Gaussian noise.")] = None,
) -> None:
    """Give someone an allowance, and print their token. This also ends a suspension."""
    from reticent._accounting import Cost, parse_delta, parse_epsilon

    limit = Cost(parse_epsilon(epsilon), Fraction(0) if delta is None else parse_delta(delta))
    emit(_ledger(policy).add_analyst(name, limit) + "\n")
    say(f"That is the token of {name}. It is not stored, so pass it on now, privately.")


@analysts.command("list")
def listed(policy: options.Policy, format: options.Formatted = options.Format.table) -> None:
    """Show each analyst's allowance, what they have spent and what is left."""
    present = [each for each in _ledger(policy).analysts().values() if each.state != "removed"]
    if format == "json":
        states = {each.name: {"state": each.state, "reason": each.reason} for each in present}
        emit(json_text({a.name: states[a.name] | a.allowance.to_json() for a in present}))
        return
    rows = []
    for each in present:
        amounts = each.allowance.to_json()
        state = f"{each.state}: {each.reason}" if each.reason else each.state
        rows.append(
            [each.name, cost_unit(amounts["limit"]), *map(amount_text, amounts.values()), state]
        )
    emit(table_text(["analyst", "unit", "allowance", "spent", "left", "state"], rows, "<<>>>"))


@analysts.command()
def remove(policy: options.Policy, name: Name) -> None:
    """Withdraw someone's token, at once. Their history and spending are kept."""
    _ledger(policy).remove_analyst(name)
    say(f"The token of {name} no longer works.")


def _ledger(policy: Path) -> "Ledger":
    from reticent._policy import read_policy
    from reticent._policy.ledgers import open_ledger

    if (ledger := open_ledger(read_policy(policy))).path is None:
        raise PolicyError('The ledger is ":memory:", which forgets its analysts. Name a file.')
    return ledger
