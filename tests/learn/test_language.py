"""Models of transformers and peft as they come, on text of any length."""

from contextlib import nullcontext
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers as hf
from learn.language import LENGTHS, WORDS, adapted, build, gradients_alone, texts
from learn.support import (
    FULL,
    Custom,
    assert_same,
    clipped_sum,
    flat,
    output,
    refused,
    slow_sum,
    start,
)
from torch import nn

import reticent
from reticent import DataError, QueryError, learn
from reticent.learn import _differentiator

PEOPLE = [0, 1, 2, 1, 3, 3, 3, 4, 3, 3, 2, 5, 3, 2]
BUDGETS = [1, 3, 3, 3, 3, 3, 1, 2, 3, 3, 2, 3, 3, 3]
FEW = [3, 5, 8, 6]


def check(model, examples, given=None, loss_fn=None, people=None, tolerance=2e-5, **options):
    """The clipped sum of `given` is that of `examples`, each run alone and unpadded."""
    gradients = gradients_alone(model, examples)
    clip = 0.9 * gradients.norm(dim=1).median().item()
    data = examples if given is None else given
    run = start(model, loss_fn, data, clip=clip, person=people, **options)
    clips = [run.plan.clips[each] for each in options.get("epsilon", ["everyone"] * len(examples))]
    expected = slow_sum(gradients, people or range(len(examples)), clips)
    assert_same(clipped_sum(run), expected, tolerance)
    return run


@pytest.fixture
def groups(monkeypatch):
    """The shape of the tokens in each group that the fast path was given."""
    shapes, real = [], _differentiator.group_gradients

    def noted(trained, parts, *rest):
        shapes.append(tuple(parts[0]["input_ids"].shape))
        return real(trained, parts, *rest)

    monkeypatch.setattr(_differentiator, "group_gradients", noted)
    return shapes


@pytest.mark.parametrize("lora", [False, True], ids=["all weights", "LoRA"])
@pytest.mark.parametrize(
    ("kind", "task"),
    [
        *((kind, task) for kind in ("bert", "gpt2", "llama") for task in ("classes", "tokens")),
        *(("gpt2", "causal"), ("llama", "causal"), ("bert", "masked")),
        *(("distilbert", "classes"), ("roberta", "classes"), ("t5", "translation")),
    ],
)
def test_each_example_has_the_gradient_that_it_has_alone(kind, task, lora, caplog):
    check(build(kind, task, lora), texts(task, [2, 7, 16, 33]))
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "task", "lora"),
    [("bert", "tokens", True), ("gpt2", "causal", False), ("llama", "causal", True)],
)
@pytest.mark.parametrize("piece_size", [None, 4])
def test_whole_people_with_personal_budgets(kind, task, lora, piece_size):
    tiers = {"epsilon": BUDGETS, "tiers": {1: 3, 2: 3, 3: 4}, "piece_size": piece_size}
    check(build(kind, task, lora), texts(task), people=PEOPLE, **tiers)


@pytest.mark.parametrize(
    "adapt",
    [
        lambda model: adapted(model, "causal", use_dora=True),
        lambda model: adapted(model, "causal", modules_to_save=["norm"], use_rslora=True),
        lambda model: peft.get_peft_model(model, peft.IA3Config(task_type="CAUSAL_LM")),
        lambda model: peft.get_peft_model(
            model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        ),
    ],
    ids=["DoRA", "saved modules", "IA3", "prompt"],
)
def test_other_adapters(adapt, caplog):
    check(adapt(build("llama", "causal")), texts("causal", FEW))
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize("config", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_padding_leaves_room_for_a_learned_prompt(config):
    prompt = config(task_type="CAUSAL_LM", num_virtual_tokens=8)
    check(peft.get_peft_model(build("gpt2", "causal"), prompt), texts("causal", [4, 5, 20, 26]))


def test_eager_attention_and_a_tied_table_that_is_large_beside_the_text(caplog):
    model = build("gpt2", "causal", attn_implementation="eager", vocab_size=3000, n_embd=64)
    assert model.lm_head.weight is model.transformer.wte.weight
    examples = texts("causal", FEW)
    examples[2]["input_ids"][:4] = [7] * 4  # the labels too: the two uses then overlap most
    check(model, examples)
    check(model, examples, people=[0, 1, 1, 0])
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize(
    ("batch_size", "lengths", "padded"),
    [
        (200, [5, 7, 6], {(3, 8)}),
        (200, [5, 7, 9, 33], {(2, 8), (1, 12), (1, 34)}),
        (10, [5, 7, 9, 17], {(3, 16), (1, 32)}),
    ],
)
def test_an_examples_length_is_set_by_that_example_alone(groups, batch_size, lengths, padded):
    examples = texts("classes", lengths)
    run = start(build("bert", "classes"), None, examples, size=batch_size, batch_size=batch_size)
    groups.clear()
    clipped_sum(run)
    assert set(groups) == padded


def test_a_model_that_padding_would_change_gets_none(groups):
    """With no pad_token_id, GPT-2 classifies from the last position, whatever the mask says."""
    check(build("gpt2", "classes"), texts("classes", FEW))
    assert sorted(groups[-4:]) == [(1, length) for length in sorted(FEW)]


def test_a_model_that_padding_changes_only_for_short_texts_gets_none():
    """The convolution of ConvBERT ignores the mask, and here reaches four tokens past the first."""
    sizes = {"hidden_size": 16, "embedding_size": 16, "intermediate_size": 8, "vocab_size": WORDS}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
    config = hf.ConvBertConfig(**sizes, **layers, num_labels=3)
    check(hf.ConvBertForSequenceClassification(config).eval(), texts("classes", FEW))


def right_padded(example, length):
    fills = {"input_ids": 0, "attention_mask": 0, "labels": -100}
    return {name: part + [fills[name]] * (length - len(part)) for name, part in example.items()}


def refused_padding(expected):
    words = "Example 1 has padding that can change.* Nothing was charged"
    return pytest.raises(DataError, match=words) if expected else nullcontext()


def test_padding_that_a_text_came_with_is_replaced(groups, caplog):
    examples = texts("causal", [5, 6, 7])
    run = check(build("llama", "causal"), examples, [right_padded(each, 30) for each in examples])
    assert groups[-1] == (3, 16)
    assert run._trainer._survey.sizes.tolist() == [3 * 16] * 3  # which sets the size of a piece
    assert "has padding" not in caplog.text


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("hidden", [0, 2, 4], ids=["left", "middle", "right, with labels"])
def test_a_mask_that_changes_the_gradient_is_refused_unless_it_is_no_padding(kind, hidden):
    examples = texts("causal", [6, 6, 7])
    examples[1]["attention_mask"][hidden : hidden + 2] = [0, 0]
    with refused_padding(hidden != 2):
        check(build(kind, "causal"), examples)


@pytest.mark.parametrize(("fill", "refused"), [(0, True), (-100, False)])
def test_a_target_that_is_padded_with_a_token_is_refused(fill, refused):
    examples = texts("translation", FEW)
    examples[1]["labels"] += [fill] * 3
    with refused_padding(refused):
        check(build("t5", "translation"), examples)


def test_padding_for_a_model_of_ones_own_is_warned_of(caplog):
    model = Custom(
        lambda m, input_ids, attention_mask: m.words(input_ids), words=nn.Embedding(9, 2)
    )
    start(model, output, [{"input_ids": [3, 0], "attention_mask": [1, 0]}])
    assert "Example 0 has padding that can change" in caplog.text


def columns(examples):
    return {name: [example[name] for example in examples] for name in examples[0]}


def renamed(examples, **extra):
    return [{"input_ids": each["input_ids"], "label": each["labels"], **extra} for each in examples]


FORMS = {
    "a table": lambda examples: datasets.Dataset.from_list(renamed(examples, text="a", idx=3)),
    "a table of tensors": lambda examples: datasets.Dataset.from_list(examples).with_format(
        "torch"
    ),
    "a tokenizer's columns": lambda examples: hf.BatchEncoding(columns(examples)),
    "a frame": lambda examples: pd.DataFrame(examples, index=[9, 8, 7, 6]),
    "arrays": lambda examples: [{k: np.array(v) for k, v in each.items()} for each in examples],
    "batches of one": lambda examples: [
        hf.BatchEncoding({name: torch.tensor([part]) for name, part in each.items()})
        for each in examples
    ],
    "pairs": lambda examples: [({"input_ids": e["input_ids"]}, e["labels"]) for e in examples],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_same_sum(form, caplog):
    model, examples = build("distilbert", "classes", lora=True), texts("classes", FEW)
    check(model, examples, FORMS[form](examples))
    assert ("takes no 'idx'" in caplog.text) == (form == "a table")


@pytest.mark.parametrize("form", ["a table", "pairs"])
def test_a_loss_of_ones_own(form):
    model, examples = build("bert", "classes"), texts("classes", FEW)
    check(model, examples, FORMS[form](examples), nn.CrossEntropyLoss())


def test_a_causal_model_learns_its_own_tokens_and_not_their_padding():
    examples = texts("causal", FEW)
    unlabelled = [right_padded(each, 9) for each in examples]
    for each in unlabelled:
        del each["labels"]
    check(build("gpt2", "causal", lora=True), examples, unlabelled)


@pytest.mark.parametrize("labels", [1, 3], ids=["regression", "many labels"])
def test_labels_that_are_floats_are_not_taken_for_tokens(labels):
    examples = [each | {"labels": torch.rand(labels).tolist()} for each in texts("classes", FEW)]
    model = build("bert", "classes", num_labels=labels)
    check(model, examples)
    model.config.problem_type = None
    start(model, None, examples).step()
    assert model.config.problem_type is None  # which transformers sets from the labels


def test_activation_checkpointing_takes_the_slow_path(caplog):
    model = build("llama", "causal", lora=True, use_cache=False).train()
    model.activation_checkpointing_enable()
    check(model, texts("causal", FEW))
    assert "one at a time" in caplog.text


def test_a_base_in_16_bits_takes_the_slow_path(caplog):
    check(
        adapted(build("llama", "causal").bfloat16(), "causal"), texts("causal", FEW), tolerance=0.05
    )
    assert "16 bits" in caplog.text


def test_a_compiled_model():
    check(torch.compile(build("bert", "classes"), backend="eager"), texts("classes", FEW))


def test_dropout_keeps_the_fast_path(caplog):
    model = build("bert", "classes", hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
    run = start(adapted(model, "classes", lora_dropout=0.1).train(), None, texts("classes", FEW))
    assert not torch.equal(clipped_sum(run), clipped_sum(run))
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("classes", {"labels": 3}, r"Example 2,.*Its 'labels' holds 3: 'labels' must be from 0"),
        ("classes", {"labels": -1}, r"Example 2,.*holds -1"),
        ("classes", {"labels": None}, r"Example 2 holds None in 'labels'"),
        ("classes", {"labels": "good"}, r"Example 2 holds text in 'labels'"),
        ("classes", {"labels": 1.0}, r"In example 2, 'labels' is torch.float32"),
        ("classes", {"labels": [1]}, r"In example 2, 'labels' .* shape \[1\]"),
        ("classes", {"input_ids": [3, WORDS, 3, 3]}, r"Example 2,.*word_embeddings' \(Embedding\)"),
        ("classes", {"input_ids": [3] * 40, "attention_mask": [1] * 40}, r"Example 2,.*truncation"),
        ("classes", {"input_ids": [], "attention_mask": []}, r"Example 2,.*remove the example"),
        ("classes", {"input_ids": [3, None, 3, 3]}, r"Example 2 holds a list with gaps"),
        ("classes", {"token_type_ids": [0] * 4}, r"In example 2, 'token_type_ids'.*missing"),
        ("classes", {"attention_mask": [1] * 3}, r"Example 2 has.*differ in length"),
        ("tokens", {"labels": [1] * 3}, r"Example 2,.*one value for each token"),
    ],
)
def test_one_bad_example_is_named_and_costs_nothing(tmp_path, task, change, message):
    examples = texts(task, [6, 3, 4, 8, 5, 6, 7])
    examples[2] |= change
    refused(tmp_path, rf"^\(private\) {message}", build("bert", task), None, examples)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([{"text": "a", "stars": 4}], "Tokenize the text"),
        ([{"text": "a", "label": 1}], "Tokenize the text"),
        (["a sentence"], "tokenize text"),
        ([{"input_ids": [3, 4]}], '"labels"'),
        ({"input_ids": [[3], [4]], "labels": [1]}, "the lengths"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"a": [1]})), "one of .'train'"),
    ],
)
def test_data_that_is_not_ready_is_refused_with_its_fix(tmp_path, examples, message):
    refused(tmp_path, message, build("bert", "classes"), None, examples)


def test_the_examples_of_someone_who_is_left_out_are_not_read():
    examples = [*texts("classes", FEW), None]
    tiers = {"epsilon": [1, 1, 1, 1, 0], "tiers": {1: 10}}
    assert clipped_sum(start(build("bert", "classes"), None, examples, **tiers)).any()


class TestCheckpoints:
    @pytest.fixture(autouse=True)
    def in_a_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    def resumed(self, model):
        kept = {"ledger": "runs.ledger", "budget": (1, 1e-5), "checkpoint": "run.pt", "steps": 3}
        return start(model, None, texts("classes", FEW), 0.1, **kept)

    def built(self, seed=0):
        torch.manual_seed(seed)
        return build("bert", "classes", lora=True)

    def test_only_the_adapters_and_the_head_are_stored(self):
        self.resumed(first := self.built()).step()
        trained = {name for name, value in first.named_parameters() if value.requires_grad}
        assert torch.load("run.pt")["model"].keys() == trained
        assert (self.resumed(second := self.built()).taken) == 1
        assert torch.equal(flat(first.parameters()), flat(second.parameters()))

    def test_another_base_is_refused_and_left_as_it_is(self):
        self.resumed(self.built()).step()
        other = self.built(seed=1)
        with pytest.raises(QueryError, match=r"other frozen weights: '.*word_embeddings"):
            self.resumed(other)
        assert torch.equal(flat(other.parameters()), flat(self.built(seed=1).parameters()))

    def test_weights_that_one_damaged_bit_marks_as_a_folder_are_refused(self):
        self.resumed(self.built()).step()
        stored = bytearray(Path("run.pt").read_bytes())
        entry = stored.rindex(b"PK\x01\x02", 0, stored.rindex(b"/data/0"))
        stored[entry + 38] ^= 0x10
        Path("run.pt").write_bytes(stored)
        with pytest.raises(QueryError, match="not a whole Reticent checkpoint"):
            self.resumed(self.built())

    def test_a_layer_that_was_trained_for_a_while_stays_stored(self):
        run = self.resumed(model := self.built())
        model.bert.pooler.requires_grad_(True)
        run.step()
        model.bert.pooler.requires_grad_(False)
        self.resumed(model).step()
        self.resumed(fresh := self.built())
        assert torch.equal(flat(model.parameters()), flat(fresh.parameters()))

    def test_frozen_weights_that_the_pretrained_file_lacks_are_stored(self):
        """This file has no pooler, so each load makes a new one."""
        build("bert", "masked").save_pretrained("base")

        def loaded():
            base = hf.AutoModelForSequenceClassification.from_pretrained("base", num_labels=3)
            return adapted(base, "classes")

        self.resumed(first := loaded()).step()
        assert not any("word_embeddings" in name for name in torch.load("run.pt")["model"])
        self.resumed(second := loaded())
        assert torch.equal(flat(first.parameters()), flat(second.parameters()))

    def test_a_run_on_a_tables_ledger(self):
        tiers = {"low": {"epsilon": 1, "people": 5}, "high": {"epsilon": 4, "people": 5}}
        budget = {"column": "consent", "delta": 1e-4, "tiers": tiers}
        policy = {"name": "t", "ledger": "t.ledger", "person": "id", "budget": budget}
        members = {"person": PEOPLE, "tier": ["low", "high"] * 7, "epsilon": None, "share": 0.5}
        settings = FULL | members | {"policy": policy, "checkpoint": "run.pt", "progress": False}
        for _ in range(2):
            model = self.built()
            learn.fit(
                model,
                torch.optim.AdamW(model.parameters()),
                None,
                texts("classes", LENGTHS),
                **settings,
            )
        spent = [each["spent"]["epsilon"] for each in reticent.open(policy).budget().values()]
        assert spent == [0.5, 2]
        assert Path("run.pt").exists()
