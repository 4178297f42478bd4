"""The public names, signatures and flags, pinned. A line may be added; none may change or go.

To record additions, run this file: python tests/test_public_names.py
"""

import inspect
import subprocess
import sys
from pathlib import Path

import typer

import reticent
from reticent._cli import application
from reticent._tables.plan import request

PINNED = Path(__file__).parent / "fixtures/public-names.txt"


def parameters(name, function):
    """One line a parameter, so that a new one is an addition. Position counts where it can."""
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = f"#{at} " * (each.kind <= each.POSITIONAL_OR_KEYWORD)
        yield f"{name}({place}{each.replace(annotation=each.empty)})"


def python_names(name, thing):
    yield name
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from python_names(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("reticent")]
        for member in {n for kind in ours for n in (*vars(kind), *inspect.get_annotations(kind))}:
            if not member.startswith("_"):
                yield from python_names(f"{name}.{member}", getattr(thing, member, None))
    elif inspect.isfunction(thing):
        yield from parameters(name, thing)


def command_names(name, command):
    yield name
    arguments = [each for each in command.params if not each.opts[0].startswith("-")]
    yield from (f"{name} #{at} {each.name.upper()}" for at, each in enumerate(arguments))
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    for word, below in getattr(command, "commands", {}).items():
        yield from command_names(f"{name} {word}", below)


def public_names():
    return {
        *python_names("reticent", reticent),
        *(f"reticent.Table.query({name}=)" for name in request.Options.__annotations__),
        *command_names("$ reticent", typer.main.get_command(application())),
    }


def test_no_public_name_has_changed_and_each_new_one_is_recorded():
    pinned, found = set(PINNED.read_text().splitlines()), public_names()
    assert sorted(pinned - found) == [], "programs rely on these"
    assert sorted(found - pinned) == [], "run this file to record them, for good"


def test_importing_reticent_and_opening_a_table_load_no_heavy_library():
    program = (
        "import sys, reticent; reticent.open, reticent.learn, reticent.local;"
        "print(*{'pyspark', 'torch', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


if __name__ == "__main__":
    before = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*before, *public_names()})))
