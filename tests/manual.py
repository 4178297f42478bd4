"""The manual's pages, and their examples as a reader would run them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def text(page):
    return PAGES[page].read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def commands(page):
    lines = re.findall(r"^\$ reticent (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [shlex.split(line) for line in lines]


def run_examples(cli, page, **names):
    """Commands first, and then the programs in order. Returns the names that they leave."""
    assert commands(page) or blocks(page, "python")
    for command in commands(page):
        status, _, message = cli(*command)
        assert status == 0, message
    for program in blocks(page, "python"):
        exec(program, names)
    return names
