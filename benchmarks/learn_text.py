"""DP-SGD on language models, beside Opacus and plain training, on one CPU thread.

Usage: python benchmarks/learn_text.py speed [MODEL ...]
       python benchmarks/learn_text.py accuracy [METHOD ...]
       python benchmarks/learn_text.py tune METHOD RATE ...

`speed` builds models of the real sizes from configs, and gives them simulated tokens. `accuracy`
downloads all-MiniLM-L6-v2, and reads WordNet 3.0 (Princeton University; Miller, 1995) from Debian's
package wordnet-base.
"""

import copy
import statistics
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import peft
import torch
import transformers as hf
from common import verdict
from opacus import PrivacyEngine
from opacus.layers import DPLSTM
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from reticent import learn

DELTA, CLIP = 1e-5, 1.0
MODES = "ghost", "hooks", "functorch", "ew"
NOUNS = Path("/usr/share/wordnet/data.noun")
SIZE, HELD_OUT, BATCH = 6000, 2000, 200
PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"


def lora(model, task, targets):
    settings = {"r": 8, "lora_alpha": 16, "fan_in_fan_out": targets == ["c_attn"]}
    return peft.get_peft_model(
        model, peft.LoraConfig(task_type=task, target_modules=targets, **settings)
    )


class Recurrent(nn.Module):
    def __init__(self, layer=nn.LSTM):
        super().__init__()
        self.words, self.out = nn.Embedding(10_000, 128), nn.Linear(256, 2)
        self.layer = layer(128, 256, batch_first=True)

    def forward(self, input_ids, **unused):
        return self.out(self.layer(self.words(input_ids))[0][:, -1])


def distilbert():
    return hf.DistilBertForSequenceClassification(hf.DistilBertConfig())


def distilbert_lora():
    return lora(distilbert(), "SEQ_CLS", ["q_lin", "v_lin"])


def distilgpt2_lora():
    return lora(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)), "CAUSAL_LM", ["c_attn"])


def llama_lora():
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = hf.LlamaConfig(num_attention_heads=9, num_key_value_heads=3, **sizes)
    return lora(hf.LlamaForCausalLM(config), "CAUSAL_LM", ["q_proj", "v_proj"])


# How to build it, the shortest and longest text, and the target as a multiple of a plain step.
MODELS = {
    "distilbert": (distilbert, (32, 32), 1.7),
    "distilbert-lora": (distilbert_lora, (32, 32), 1.15),
    "distilgpt2-lora": (distilgpt2_lora, (32, 32), 1.15),
    "llama-lora": (llama_lora, (32, 32), 1.15),
    "distilbert-any-length": (distilbert, (8, 56), None),
    "distilbert-lora-any-length": (distilbert_lora, (8, 56), None),
    "lstm": (Recurrent, (32, 32), None),
}


def collated(examples):
    """Padded to the longest. Opacus needs a row of positions for each example."""
    ids = pad_sequence([torch.as_tensor(each["input_ids"]) for each in examples], True)
    lengths = torch.tensor([len(each["input_ids"]) for each in examples])
    places = torch.arange(ids.shape[1]).repeat(len(ids), 1)
    inputs = {"input_ids": ids, "attention_mask": (places < lengths[:, None]).long()}
    labels = torch.tensor([each["labels"] for each in examples])
    return inputs | {"position_ids": places}, labels


class NextToken(nn.CrossEntropyLoss):
    """A loss for each text, in the form that Opacus's ghost clipping needs."""

    def forward(self, logits, ids):
        ahead = functional.pad(ids[:, 1:], (0, 1), value=-100)
        each = functional.cross_entropy(logits.flatten(0, 1), ahead.flatten(), reduction="none")
        each = each.view(len(ids), -1).sum(1) / (ids.shape[1] - 1)
        return each if self.reduction == "none" else each.mean()


def stepper(model, optimizer, loss_fn):
    def step(examples, last=True):
        inputs, labels = collated(examples)
        output = model(inputs.pop("input_ids"), **inputs)
        loss_fn(getattr(output, "logits", output), labels).backward()
        if not last:
            optimizer.signal_skip_step()  # Opacus then adds the next part to this one
        optimizer.step()
        optimizer.zero_grad()

    return step


def with_opacus(model, optimizer, loss_fn, loader, mode, epochs=None):
    engine = PrivacyEngine()
    make = partial(engine.make_private, noise_multiplier=1.0)
    if epochs:
        target = {"target_epsilon": 3, "target_delta": DELTA, "epochs": epochs}
        make = partial(engine.make_private_with_epsilon, **target)
    model, optimizer, *rest = make(
        module=model,
        optimizer=optimizer,
        criterion=loss_fn,
        data_loader=loader,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
    )
    return stepper(model, optimizer, rest[0] if mode == "ghost" else loss_fn)


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def contestants(name, batch=16):
    build, (shortest, longest), _ = MODELS[name]
    torch.manual_seed(0)
    model = build().train()
    causal = "gpt2" in name or "llama" in name
    examples = []
    for length in np.linspace(shortest, longest, batch).round().astype(int):
        ids = torch.randint(1, 10_000, (length,)).tolist()
        labels = ids if causal else int(length % 2)
        examples.append({"input_ids": ids, "attention_mask": [1] * length, "labels": labels})
    new_loss, sgd = NextToken if causal else nn.CrossEntropyLoss, partial(torch.optim.SGD, lr=1e-6)
    # Every step takes everyone, so that all the contestants do the same work.
    settings = {"epsilon": 3, "delta": DELTA, "clip": CLIP, "size": batch, "batch_size": batch}
    own = new_loss() if name == "lstm" else None
    steps = {
        "plain": partial(stepper(model, sgd(trained(model)), new_loss()), examples),
        "reticent": learn.start(
            model, sgd(trained(model)), own, examples, steps=100, **settings
        ).step,
    }
    for mode in MODES:
        twin = Recurrent(DPLSTM) if name == "lstm" else copy.deepcopy(model)
        try:
            loader = DataLoader(examples, batch)
            step = with_opacus(twin, sgd(trained(twin)), new_loss(), loader, mode)
            step(examples)
        except Exception as error:
            print(f"  Opacus's {mode} fails: {type(error).__name__}: {str(error)[:90]}")
        else:
            steps[f"Opacus {mode}"] = partial(step, examples)
    return steps


def cpu_seconds(step):
    start = time.process_time()
    step()
    return time.process_time() - start


def speed(names, rounds=5):
    print("Median CPU seconds a step, at batch 16 with SGD and dropout, taking turns.")
    for name in names or MODELS:
        steps = contestants(name)
        first = {who: cpu_seconds(step) for who, step in steps.items()}
        rivals = {who: took for who, took in first.items() if who.startswith("Opacus")}
        for who in [who for who, took in rivals.items() if took > 1.3 * min(rivals.values())]:
            print(f"  {who} is not the best: {first[who]:.3f}")
            del steps[who]
        times = [[cpu_seconds(step) for step in steps.values()] for _ in range(rounds)]
        medians = dict(zip(steps, np.median(times, 0), strict=True))
        shown = ", ".join(f"{who} {took:.3f}" for who, took in medians.items())
        ours, plain, target = medians.pop("reticent"), medians.pop("plain"), MODELS[name][2]
        line = f"{name}: {shown}; {ours / plain:.2f} of plain"
        line += f" ({verdict(ours / plain <= target)})" if target else ""
        if medians:
            ratio = ours / min(medians.values())
            line += f", {ratio:.2f} of Opacus ({verdict(ratio <= 1)})"
        print(line, flush=True)


def definitions():
    """Each noun's definition, labelled with one of 26 kinds such as animal, food or place."""
    lines = [line for line in NOUNS.read_text().splitlines() if line[0] != " "]
    lines = np.random.default_rng(0).permutation(np.array(lines, object))[: SIZE + 2 * HELD_OUT]
    sentences = [line.partition("| ")[2].split(";")[0].strip() for line in lines]
    tokenizer = hf.AutoTokenizer.from_pretrained(PRETRAINED)
    tokens = tokenizer(sentences, truncation=True, max_length=16)["input_ids"]
    kinds = [int(line.split()[1]) - 3 for line in lines]
    examples = [{"input_ids": ids, "labels": kind} for ids, kind in zip(tokens, kinds, strict=True)]
    return examples[:SIZE], examples[SIZE:-HELD_OUT], examples[-HELD_OUT:]


def by_length(examples, size):
    """Parts that need little padding, which is the quickest way to give Opacus a batch."""
    ordered = sorted(examples, key=lambda each: len(each["input_ids"]))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def train_plainly(model, optimizer, examples):
    step = stepper(model, optimizer, nn.CrossEntropyLoss())
    for rows in torch.randperm(SIZE).split(32):
        step([examples[row] for row in rows])


def train_with_opacus(model, optimizer, examples):
    loader = DataLoader(examples, BATCH)
    step = with_opacus(model, optimizer, nn.CrossEntropyLoss(), loader, "hooks", epochs=1)
    for _ in range(SIZE // BATCH):
        rows = (torch.rand(SIZE) < BATCH / SIZE).nonzero()[:, 0]
        parts = by_length([examples[row] for row in rows], 64)
        for part in parts:
            step(part, last=part is parts[-1])


def train_privately(model, optimizer, examples, **budget):
    settings = {"delta": DELTA, "clip": CLIP, "size": SIZE, "batch_size": BATCH, "epochs": 1}
    learn.fit(model, optimizer, None, examples, progress=False, **settings | budget)


def train_in_tiers(model, optimizer, examples):
    """Simulated budgets, given out at random in equal shares."""
    budgets = torch.tensor([1, 3, 8])[torch.randint(3, (SIZE,))]
    train_privately(model, optimizer, examples, epsilon=budgets, tiers={1: 1, 3: 1, 8: 1})


# Adam's learning rates were tried with `tune`. Opacus and the tiers have that of epsilon 3.
METHODS = {
    "no-privacy": (train_plainly, 3e-3),
    "epsilon-3": (partial(train_privately, epsilon=3), 1e-2),
    "opacus-3": (train_with_opacus, 1e-2),
    "epsilon-1": (partial(train_privately, epsilon=1), 1e-2),
    "tiers": (train_in_tiers, 1e-2),
}


def fine_tuned(method, rate, seed, train, test):
    """The accuracy in percent, and the CPU seconds of training."""
    torch.manual_seed(seed)  # the same first weights for every method
    model = hf.AutoModelForSequenceClassification.from_pretrained(PRETRAINED, num_labels=26)
    model = lora(model, "SEQ_CLS", ["query", "value"]).train()
    optimizer = torch.optim.Adam(trained(model), rate)
    took = cpu_seconds(partial(METHODS[method][0], model, optimizer, train))
    model.eval()
    with torch.no_grad():
        parts = map(collated, by_length(test, 100))
        right = sum((model(**inputs).logits.argmax(1) == kinds).sum() for inputs, kinds in parts)
    return 100 * right.item() / len(test), took


def tune(arguments):
    """Learning rates are chosen on definitions in neither the training nor the test set."""
    (method, *rates), (train, held_out, _) = arguments, definitions()
    for rate in rates:
        score, took = fine_tuned(method, float(rate), 99, train, held_out)
        print(f"{method} at {rate}: {score:.1f}% in {took:.0f} CPU s", flush=True)


def accuracy(methods, runs=2):
    print(f"Test accuracy after one epoch of {SIZE} definitions, over {runs} runs.")
    train, _, test = definitions()
    found = {method: [] for method in methods or METHODS}
    for seed in range(runs):
        for method, results in found.items():
            results.append(fine_tuned(method, METHODS[method][1], seed, train, test))
            print(f"  {method}: {results[-1][0]:.1f}% in {results[-1][1]:.0f} CPU s", flush=True)
    for method, results in found.items():
        scores, times = zip(*results, strict=True)
        spread = f"{statistics.mean(scores):.1f} +- {statistics.stdev(scores):.1f}%"
        print(f"{method}: {spread}, in {statistics.median(times):.0f} CPU s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)  # Opacus's, that its noise is insecure
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    part, *arguments = sys.argv[1:] or ["speed"]
    if part != "speed" and not NOUNS.exists():
        sys.exit("WordNet is missing. Run: apt install wordnet-base")
    {"speed": speed, "tune": tune, "accuracy": accuracy}[part](arguments)
