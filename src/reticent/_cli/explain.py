"""`explain`: what a budget means."""

from typing import Annotated, Any

import typer

from reticent._accounting import parse_delta, parse_epsilon
from reticent._accounting.meaning import explain as figures
from reticent._cli import options
from reticent._cli.terminal import emit, prose, table_text
from reticent._tables.render.plain import json_text
from reticent._tables.render.wording import attacker_text, chance_text, odds_text

app = typer.Typer()

_CAVEATS = (
    "It does not stop inferences drawn from outside knowledge. If a study shows that smokers fall "
    "ill more often, that says something about every smoker, in the study or not.",
    "It is not the same as removing names. Rows without names can be matched to people through "
    "other data; here no row is published, and the limit holds whatever else someone knows.",
    "Epsilon is a policy choice, not a technical one. It weighs people's risk against the worth of "
    "the answers, and no formula gives the right value.",
)


@app.command()
def explain(
    epsilon: Annotated[str, typer.Option(metavar="E", help="The budget to explain.")],
    delta: Annotated[str, typer.Option(metavar="D", help="Its delta, if it has one.")] = "0",
    format: options.Formatted = options.Format.table,
) -> None:
    """Say what a privacy budget means, and what it does not."""
    found = figures(parse_epsilon(epsilon), parse_delta(delta)) | {"caveats": _CAVEATS}
    emit(json_text(found) if format == "json" else _text(found))


def _text(found: dict[str, Any]) -> str:
    rare = " Delta allows rare answers that move it further." if found["delta"] else ""
    beliefs = [
        [chance_text(b["prior"]), f"{chance_text(b['low'])} to {chance_text(b['high'])}"]
        for b in found["beliefs"]
    ]
    repeats = [
        [str(r["queries"]), f"{r['epsilon']:g}", chance_text(r["attacker_accuracy"])]
        for r in found["repeated"]
    ]
    noises = " or ".join(
        f"{noise['margin']:,.{0 if name == 'laplace' else 1}f} with {name.capitalize()} noise"
        for name, noise in found["count_noise"].items()
    )
    return "\n".join(
        [
            prose(f"Odds ratio. {odds_text(found)}"),
            prose(f"The best attacker. {attacker_text(found)}"),
            prose(f"Beliefs. How far the answers can move a belief that you are in the data.{rare}")
            + table_text(["before", "after"], beliefs, ">"),
            prose(f"Noise. A count of people is, 19 times in 20, off by no more than {noises}."),
            prose("Repeated queries add up, which is why a ledger keeps a lifetime budget.")
            + table_text(["queries", "total epsilon", "attacker, at best"], repeats, ">>>"),
            "".join(prose(f"- {caveat}") for caveat in found["caveats"]),
        ]
    )
