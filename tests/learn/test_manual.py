"""The examples in the manual run, in order, and do what it says."""

import re
from pathlib import Path

import reticent
from reticent.learn._request import Options

PAGE = (Path(__file__).parents[2] / "docs/guides/learn.md").read_text()


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    accounts = reticent.open(names["policy"]).budget()
    assert [account["spent"]["epsilon"] for account in accounts.values()] == [1, 3]
    assert Path("model.pt").exists()


def test_every_option_is_documented():
    assert [name for name in Options.__annotations__ if f"`{name}`" not in PAGE] == []
