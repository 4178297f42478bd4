"""Padding for text, so that examples of nearly one length can run together.

An example is padded to a length that follows from its own, never to the longest of a batch. So its
tensors depend on no other example, whatever the model does with the mask. That the padding changes
no gradient is tried on made-up tokens, and a model that fails the trial gets none.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reticent.learn._fields import Example
from reticent.learn._objective import IGNORED, Objective

Same = Callable[[list[Any], list[Any]], bool]
"""Whether two examples have the same gradient."""

_IDS, _MASK, _TYPES, _LABELS = "input_ids", "attention_mask", "token_type_ids", "labels"
_LONGEST = 512  # longer texts gain little from running together, and some models treat them apart
_TRIAL_LENGTHS = 2, 5  # a model that reads a few tokens ahead meets padding only in the shortest


class Kind(NamedTuple):
    """What examples must share for one trial to cover them."""

    fields: tuple[tuple[str, torch.dtype, tuple[int, ...] | None], ...]
    """Each one's name, dtype and shape. A sequence of tokens has None for a shape."""
    separate: bool
    """Whether the labels go to the loss, and not to the model."""


class Padding:
    def __init__(self, objective: Objective, batch_size: int) -> None:
        # Each group costs about as much as 40 tokens, so a small batch is given few lengths.
        self._least_step = 16 if batch_size <= 32 else 8 if batch_size <= 128 else 4
        self._config: Any = _text_config(objective.model) if objective.names(_MASK) else None
        pad = getattr(self._config, "pad_token_id", None)
        self._fills = {_IDS: pad if isinstance(pad, int) and pad > 0 else 0, _LABELS: IGNORED}
        limit = getattr(self._config, "max_position_embeddings", None)
        limit = limit - _prompt_length(objective.model) if isinstance(limit, int) else _LONGEST
        self._longest = min(limit, _LONGEST)
        self._two_texts = getattr(self._config, "is_encoder_decoder", False)
        self._tried: set[Kind] = set()
        self._harmless: set[Kind] = set()

    @property
    def knows_model(self) -> bool:
        """Whether it is a text model of transformers, which takes texts of any length."""
        return self._config is not None

    def _kind(self, example: Example) -> Kind | None:
        """None if the example is no text, or has a field that we would not know how to pad."""
        fields = _named(example.parts) if self._config is not None else None
        if fields is None or fields[_IDS].ndim != 1 or len(fields[_IDS]) < 2:
            return None
        kind: list[tuple[str, torch.dtype, tuple[int, ...] | None]] = []
        for name, part in fields.items():
            along, whole = part.shape == fields[_IDS].shape, not part.is_floating_point()
            text = name == _LABELS and whole and (along or (self._two_texts and part.ndim == 1))
            if text or (along and name in (_IDS, _MASK, _TYPES)):
                kind.append((name, part.dtype, None))
            elif part.numel() == 1 or (name == _LABELS and not along and not whole):
                kind.append((name, part.dtype, tuple(part.shape)))
            else:
                return None
        return Kind(tuple(kind), len(example.parts) == 2)

    def consider(self, example: Example, same: Same) -> None:
        """Pad its kind from now on, if `same` says so of made-up texts and their padded twins."""
        if (kind := self._kind(example)) is None or kind in self._tried:
            return
        self._tried.add(kind)
        trials = (self._made_up(kind, length) for length in _TRIAL_LENGTHS)
        if all(same(_parts(made, kind), _parts(self._padded(made, kind), kind)) for made in trials):
            self._harmless.add(kind)

    def _made_up(self, kind: Kind, length: int) -> dict[str, Tensor]:
        vocabulary = getattr(self._config, "vocab_size", 2)
        made = {
            name: torch.zeros(length if shape is None else shape, dtype=dtype)
            for name, dtype, shape in kind.fields
        }
        made[_IDS] += (self._fills[_IDS] + torch.arange(1, length + 1)) % vocabulary
        if _MASK in made:
            made[_MASK].fill_(1)
        return made

    def __call__(self, example: Example) -> Example:
        kind = self._kind(example) if self._harmless else None
        if kind is None or kind not in self._harmless:
            return example
        fields = self._padded(_named(example.parts) or {}, kind)
        # Models take a short cut where nothing is masked, so such examples run apart anyway.
        return Example(_parts(fields, kind), fields, masked=not fields[_MASK].all())

    def stays(self, example: Example) -> bool:
        """Whether a text came with padding that may change its gradient, and so is not removed."""
        fields = _named(example.parts) or {}
        if self._two_texts and _LABELS in fields and self._ends_in_padding(fields[_LABELS]):
            return True
        mask = fields.get(_MASK)
        if mask is None or mask.ndim != 1 or not len(mask) or (mask[0] and mask[-1]):
            return False
        kind = self._kind(example)
        if not mask[0] or kind is None or kind not in self._harmless:
            return True
        labelled = (_LABELS, None) in ((name, shape) for name, _, shape in kind.fields)
        return labelled and not self._two_texts and bool(fields[_LABELS][-1] != IGNORED)

    def _ends_in_padding(self, target: Tensor) -> bool:
        """A tokenizer pads a target with its own token, which the loss counts like any other."""
        pad, end = (getattr(self._config, f"{name}_token_id", None) for name in ("pad", "eos"))
        count = 2 if pad == end else 1
        return (
            target.ndim == 1 and len(target) > count and target[-count:].tolist() == [pad] * count
        )

    def _padded(self, given: Mapping[str, Tensor], kind: Kind) -> dict[str, Tensor]:
        fields = {_MASK: torch.ones_like(given[_IDS])} | dict(given)
        texts = {_MASK, *(name for name, _, shape in kind.fields if shape is None)}
        if self._two_texts and _LABELS in texts:
            texts.remove(_LABELS)
            self._resize(fields, {_LABELS}, fields[_LABELS] != IGNORED)
        used = fields[_MASK] != 0
        if _LABELS in texts:
            used |= fields[_LABELS] != IGNORED
        self._resize(fields, texts, used)
        return fields

    def _resize(self, fields: dict[str, Tensor], names: set[str], used: Tensor) -> None:
        """Drop the padding that these fields came with, and add ours."""
        places = used.nonzero()
        length = int(places[-1]) + 1 if len(places) else len(used)
        step = max(self._least_step, 2 ** (length.bit_length() - 3))  # up to a quarter of it
        padded = max(min(-(-length // step) * step, self._longest), length)
        for name in names:
            part = fields[name]
            fields[name] = part.new_full([padded], self._fills.get(name, 0))
            fields[name][:length] = part[:length]


def _text_config(model: nn.Module) -> Any:
    """The settings of the text model of transformers in `model`, if there is one."""
    inside = (part for part in model.modules() if getattr(part, "main_input_name", "") == _IDS)
    return getattr(next(inside, None), "config", None)


def _prompt_length(model: nn.Module) -> int:
    """The positions that a learned prompt of peft takes, ahead of the text."""
    adapters = (getattr(part, "peft_config", {}).values() for part in model.modules())
    lengths = (getattr(each, "num_virtual_tokens", 0) for some in adapters for each in some)
    return max(lengths, default=0)


def _named(parts: list[Any]) -> dict[str, Tensor] | None:
    """The fields of a text, with a separate target as its labels."""
    inputs, *target = parts
    if not isinstance(inputs, dict) or _IDS not in inputs or len(target) + (_LABELS in inputs) > 1:
        return None
    fields = inputs | dict(zip([_LABELS], target, strict=False))
    return fields if all(isinstance(part, Tensor) for part in fields.values()) else None


def _parts(fields: Mapping[str, Tensor], kind: Kind) -> list[Any]:
    inputs = dict(sorted(fields.items()))
    return [inputs, inputs.pop(_LABELS)] if kind.separate else [inputs]
