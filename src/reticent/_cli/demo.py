"""`demo`: the main job on the bundled table."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import reticent
from reticent import _demo
from reticent._cli.release_text import cost_text, receipt_text, rows_text
from reticent._cli.terminal import emit, prose, show

app = typer.Typer()

_VISITS = (
    "SELECT share_paid, AVG(doctor_visits) AS visits_a_year FROM rand_hie "
    "WHERE NOT deductible_plan GROUP BY share_paid"
)
_PEOPLE = "SELECT COUNT(DISTINCT person_id) AS people FROM rand_hie"
_NEXT = "SELECT site, AVG(spending) FROM rand_hie GROUP BY site"
_OF_SURVEY = "SELECT area, COUNT(*) AS adults FROM survey GROUP BY area"


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(help="Keep the policy, table and ledger here, to carry on from."),
    ] = None,
    *,
    survey: Annotated[
        bool, typer.Option("--survey", help="Only write a simulated survey with weights.")
    ] = False,
) -> None:
    """Run the main job on a real table: a question, its cost, and a refusal."""
    if survey:
        reticent.new_budget(policy := _demo.write_survey(folder or Path()))
        show(f"{policy} is the policy of a simulated survey, which is beside it. Try:")
        emit(f'  reticent query {shlex.quote(str(policy))} "{_OF_SURVEY}" --epsilon 0.1\n')
        return
    with tempfile.TemporaryDirectory(prefix="reticent-demo-") as scratch:
        policy = _demo.write(folder or Path(scratch))
        if folder:
            reticent.new_budget(policy)  # an earlier demo may have been here
        _tour(reticent.open(policy if folder else _demo.in_memory(policy)))
    show()
    show("To let an analyst ask in a browser or a notebook, without seeing the rows:")
    path = shlex.quote(str(policy)) if folder else f"FOLDER/{policy.name}"
    emit(f"  reticent analysts add {path} guest --epsilon 1\n  reticent serve {path}\n")
    if folder is None:
        show("To keep the policy and table and ask your own questions, run: reticent demo FOLDER")
    else:
        show(f"The policy, the table and the ledger are in {folder}. Carry on with:")
        emit(f'  reticent query {path} "{_NEXT}" --share 10%\n')


def _tour(table: "reticent.Table") -> None:
    show(
        "The RAND Health Insurance Experiment assigned families at random to pay 0% to 95% of "
        "their medical bills. The table is real. Its consent column is simulated: it puts each "
        "person in a tier with a lifetime privacy budget (epsilon; less is more private)."
    )
    _ask(
        "1. Does paying a larger share of the bill go with fewer doctor visits?",
        _VISITS,
        "--share 50%",
    )
    release = table.query(_VISITS, share="50%", id="visits")
    emit(f"{rows_text(release)}\n{prose(_verdict(release))}\n{receipt_text(release.receipt)}")

    _ask(
        "2. How many people took part? Everyone must count, so everyone pays.",
        _PEOPLE,
        "--epsilon 0.1",
    )
    release = table.query(_PEOPLE, epsilon="0.1", id="people")
    emit(f"{rows_text(release)}\n{cost_text(release.receipt)}")

    _ask(
        "3. The same again, for more than the strictest people have left.", _PEOPLE, "--epsilon 0.5"
    )
    try:
        emit(rows_text(table.query(_PEOPLE, epsilon="0.5")))
    except reticent.BudgetExceeded as refusal:
        show(f"Refused: {refusal}")


def _ask(question: str, sql: str, flags: str) -> None:
    emit(f"\n{prose(question)}{prose(f'   {sql}')}   {flags}\n\n")


def _verdict(release: "reticent.Release") -> str:
    free, *_, most = (row for row in release.rows if row["share_paid"] is not None)
    figures = (
        f"about {free['visits_a_year']:.1f} visits a year with free care, and "
        f"{most['visits_a_year']:.1f} when paying {most['share_paid']}%"
    )
    if most["visits_a_year_high"] < free["visits_a_year_low"]:
        return f"Yes: {figures}. The two intervals do not overlap."
    return f"This draw of the noise does not settle it: {figures}."
