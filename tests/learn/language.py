"""Tiny models of transformers, built from configs, and simulated texts for them."""

import peft
import torch
import transformers as hf
from learn.support import flat

WORDS, POSITIONS = 50, 34
LENGTHS = [2, 3, 4, 5, 7, 7, 8, 9, 11, 12, 17, 33, 6, 3]

_STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_ENCODER = {
    "vocab_size": WORDS,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": POSITIONS,
    "initializer_range": 0.3,
}
_GPT2 = {"vocab_size": WORDS, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": POSITIONS}
_GPT2 |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "initializer_range": 0.3}
_GPT2 |= {"bos_token_id": 1, "eos_token_id": 1}
CONFIGS = {
    "bert": (hf.BertConfig, _ENCODER | _STILL),
    "roberta": (hf.RobertaConfig, _ENCODER | _STILL | {"max_position_embeddings": POSITIONS + 2}),
    "distilbert": (
        hf.DistilBertConfig,
        {"vocab_size": WORDS, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
        | {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
        | {"max_position_embeddings": POSITIONS, "initializer_range": 0.3},
    ),
    "gpt2": (hf.GPT2Config, _GPT2 | {"classifier_dropout": 0.0}),
    "llama": (
        hf.LlamaConfig,
        _ENCODER | {"num_key_value_heads": 1, "tie_word_embeddings": True, "pad_token_id": 0},
    ),
    "t5": (
        hf.T5Config,
        {"vocab_size": WORDS, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1}
        | {"num_heads": 2, "dropout_rate": 0.0, "decoder_start_token_id": 0},
    ),
}
_ADAPTED = r".*\.(query|value|q_lin|v_lin|c_attn|c_fc|q_proj|v_proj|up_proj|q|v)"
TASKS = {
    "classes": (hf.AutoModelForSequenceClassification, "SEQ_CLS"),
    "tokens": (hf.AutoModelForTokenClassification, "TOKEN_CLS"),
    "causal": (hf.AutoModelForCausalLM, "CAUSAL_LM"),
    "masked": (hf.AutoModelForMaskedLM, None),
    "translation": (hf.AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"),
}


def build(kind, task, lora=False, **settings):
    config, usual = CONFIGS[kind]
    own = {"classifier_dropout": 0.0} if task == "tokens" else {}
    model = TASKS[task][0].from_config(config(**usual | {"num_labels": 3} | own | settings))
    return adapted(model, task) if lora else model


def adapted(model, task, **settings):
    """With adapters that are not zero, so that both of their halves have a gradient."""
    usual = {"r": 2, "init_lora_weights": False, "task_type": TASKS[task][1]}
    usual |= {"fan_in_fan_out": model.config.model_type == "gpt2", "target_modules": _ADAPTED}
    return peft.get_peft_model(model, peft.LoraConfig(**usual | settings))


def texts(task, lengths=LENGTHS):
    """As a tokenizer gives them: lists of numbers, of any length."""
    examples = []
    for length in lengths:
        ids = torch.randint(3, WORDS, (length,)).tolist()
        labels = {
            "classes": torch.randint(3, ()).item(),
            "tokens": [-100, *torch.randint(3, (length - 1,)).tolist()],
            "causal": ids,
            "masked": [word if at % 2 else -100 for at, word in enumerate(ids)],
            "translation": torch.randint(3, WORDS, (1 + length * 7 % 10,)).tolist(),
        }
        examples.append({"input_ids": ids, "attention_mask": [1] * length, "labels": labels[task]})
    return examples


def gradients_alone(model, examples):
    """Plain autograd on each example as it was given, with no padding."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    losses = (
        model(**{name: torch.as_tensor(part)[None] for name, part in example.items()}).loss
        for example in examples
    )
    return torch.stack(
        [flat(torch.autograd.grad(loss, trained, materialize_grads=True)) for loss in losses]
    )
