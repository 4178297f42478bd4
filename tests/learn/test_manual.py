"""The examples in the manual run, in order, and do what it says."""

import re
from pathlib import Path

import transformers
from learn.language import build
from safetensors.torch import load_file

import reticent
from reticent.learn._request import Options

PAGE = (Path(__file__).parents[2] / "docs/guides/learn.md").read_text()


def save_stand_in(name):
    """A folder of this name is found before the hub is asked."""
    build("distilbert", "masked").save_pretrained(name)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "a",
        "joy",
        "dull",
        "and",
        "far",
        "too",
        "long",
        "no",
        ".",
        ",",
    ]
    vocabulary = {word: at for at, word in enumerate(words)}
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained(name)


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_stand_in("distilbert/distilbert-base-uncased")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    accounts = reticent.open(names["policy"]).budget()
    assert [account["spent"]["epsilon"] for account in accounts.values()] == [1, 3]
    assert Path("model.pt").exists()
    adapters = load_file("adapters/adapter_model.safetensors")
    assert all(weights.any() for weights in adapters.values())  # half of them start at zero


def test_every_option_is_documented():
    assert [name for name in Options.__annotations__ if f"`{name}`" not in PAGE] == []
