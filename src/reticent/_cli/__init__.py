"""The `reticent` command. Its modules wire and print, and import heavy code only when run."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from reticent._cli.terminal import progress, say
from reticent._errors import BudgetExceeded, ReticentError
from reticent._progress import shown_on

# In the order of --help.
_MODULES = (
    "demo", "init", "check", "query", "ledger", "serve", "tiers", "census", "synth", "advise",
    "explain", "peers", "local", "audit",
)  # fmt: skip


def application(command: str = "") -> typer.Typer:
    """Every command; or, as setting all up is slow, just enough for the one that is run most."""
    app = typer.Typer(
        help="Publish statistics with differential privacy, within each person's own budget.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in ["query"] if command in {"query", "plan"} else _MODULES:
        commands = import_module(f"reticent._cli.{name}").app
        if name == "local":
            app.add_typer(commands, name=name)
        else:
            app.add_typer(commands)
    return app


class _Announcer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 if done, 2 for bad input and 3 if budget is refused."""
    logger, announcer = logging.getLogger("reticent"), _Announcer()
    logger.addHandler(announcer)
    try:
        with shown_on(progress):
            words = sys.argv[1:] if arguments is None else arguments
            application(*words[:1])(arguments, prog_name="reticent")
    except SystemExit as stop:
        return int(stop.code or 0)
    except ReticentError as error:
        refused = isinstance(error, BudgetExceeded)
        say(f"{'Refused' if refused else 'Error'}: {error}")
        return 3 if refused else 2
    finally:
        logger.removeHandler(announcer)
    return 0
