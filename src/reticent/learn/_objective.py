"""How an example's parts reach the model and the loss. The rules read code, and never the data."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import walk_tb
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_map

from reticent._errors import QueryError

Loss = Callable[..., Tensor] | None

IGNORED = -100  # the label that PyTorch's losses skip
LABELS = ("labels", "label", "label_ids")  # the names that the Trainer of transformers knows
_CAUSAL = "ForCausalLM", "LMHeadModel"


class Objective(nn.Module):
    """The model and its loss as one module, so that a penalty on the weights has its gradient."""

    def __init__(self, model: nn.Module, loss_fn: Loss) -> None:
        super().__init__()
        if loss_fn is not None and not callable(loss_fn):
            raise QueryError(
                f"loss_fn is {type(loss_fn).__name__}. Give a function of the model's output and "
                "the target, or None if the model returns its own loss."
            )
        self.model = model
        self._loss_fn = None if loss_fn is None else partial(loss_fn)  # hidden, if it is a module
        self._wants_logits = getattr(loss_fn, "__module__", "").startswith("torch.nn.")
        self._wants_target = loss_fn is not None and _required(loss_fn) > 1
        outer = getattr(model, "_orig_mod", model)  # from torch.compile
        unwrap: Any = getattr(outer, "get_base_model", None)  # peft passes its **kwargs on
        inner = unwrap() if unwrap else outer
        self._named, open_ended = _keywords(outer, inner)
        self.from_transformers = hasattr(inner, "main_input_name")
        # Such a model has **kwargs for options, and names every input that it reads.
        self._takes_any = open_ended and not self.from_transformers
        self._causal = loss_fn is None and type(inner).__name__.endswith(_CAUSAL)

    def takes(self, field: object) -> bool:
        """Whether this field of a dict example is used."""
        labelled = field in LABELS and (self._wants_target or "labels" in self._named)
        return labelled or field in self._named or self._takes_any

    def names(self, field: object) -> bool:
        return field in self._named or field in LABELS

    def arranged(self, fields: dict[str, Any]) -> list[Any]:
        """A dict example as parts: keyword arguments, and the target if the loss needs one."""
        label = next((name for name in LABELS if name in fields), None)
        if label and self._wants_target:
            target = fields.pop(label)
            return [fields, target]
        if label and label not in self._named and "labels" in self._named:
            fields["labels"] = fields.pop(label)
        if not label and self._causal and isinstance(ids := fields.get("input_ids"), Tensor):
            fields["labels"] = ids.long()
            if isinstance(mask := fields.get("attention_mask"), Tensor):
                fields["labels"] = ids.long().masked_fill(mask == 0, IGNORED)
        return [fields]

    def forward(self, example: Sequence[Any], then: Callable[[Tensor], Any] | None = None) -> Any:
        """The loss of one example, run as a batch of one. `then` runs with the same parameters."""
        parts = tree_map(lambda part: part[None], list(example))
        value = self._own_loss(parts) if self._loss_fn is None else self._given_loss(parts)
        return value.sum() if then is None else then(value.sum())

    def _given_loss(self, parts: list[Any]) -> Tensor:
        assert self._loss_fn is not None
        target = [parts.pop()] if len(parts) > 1 else []
        output = self._called(parts)
        if self._wants_logits:
            output = getattr(output, "logits", output)
        value = self._loss_fn(output, *target)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise QueryError(
                "loss_fn must return a tensor with one number for a batch of one example. Use "
                'reduction="mean" or "sum".'
            )
        return value

    def _own_loss(self, parts: list[Any]) -> Tensor:
        if len(parts) == 2 and isinstance(parts[0], Mapping):
            parts = [{**parts[0], "labels": parts[1]}]
        output = self._called(parts)
        if isinstance(output, Mapping):
            output = output.get("loss")
        elif hasattr(output, "loss"):
            output = output.loss
        elif isinstance(output, tuple | list) and output:
            output = output[0]
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise QueryError(
                "loss_fn is None, and the model returned no loss. Give each example its "
                'target as "labels", or give loss_fn.'
            )
        return output

    def _called(self, inputs: list[Any]) -> Any:
        named = inputs.pop() if isinstance(inputs[-1], Mapping) else {}
        return self.model(*inputs, **named)


class Trained:
    """The objective as a function of the parameters that are being trained."""

    def __init__(self, objective: Objective, parameters: Mapping[str, Tensor]) -> None:
        self._objective, self.parameters = objective, parameters
        self.device = next(iter(parameters.values())).device
        names = {id(parameter): name for name, parameter in parameters.items()}
        # Each slot once: PyTorch's own tying fails to restore a module that is registered twice.
        self._slots = {
            slot: names[id(parameter)]
            for prefix, module in objective.named_modules()
            for slot, parameter in module.named_parameters(prefix, False, remove_duplicate=False)
            if id(parameter) in names
        }

    def loss(self, values: Mapping[str, Tensor], *arguments: Any) -> Any:
        """What `Objective.forward` gives with these values in the parameters' places."""
        swapped = {slot: values[name] for slot, name in self._slots.items()}
        return functional_call(self._objective, swapped, arguments, tie_weights=False)

    def without_dropout(self) -> None:
        """As `eval()`, which a model may have given other work. A snapshot undoes this."""
        for module in self._objective.modules():
            module.training = False

    def place_of(self, error: BaseException) -> str:
        """The innermost layer that was running when this was raised."""
        names = {id(module): name for name, module in self._objective.model.named_modules()}
        running = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
        if not (layers := [module for module in running if id(module) in names]):
            return "in loss_fn"
        name = names[id(layers[-1])]
        return f"in {repr(name) if name else 'the model'} ({type(layers[-1]).__name__})"


def _parameters(function: Any) -> list[inspect.Parameter] | None:
    try:
        called = function.forward if isinstance(function, nn.Module) else function
        return list(inspect.signature(called).parameters.values())
    except (TypeError, ValueError):  # written in C
        return None


def _required(function: Any) -> int:
    return sum(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in _parameters(function) or ()
    )


def _keywords(model: nn.Module, inner: nn.Module) -> tuple[set[object], bool]:
    """The arguments that a model or the one inside it names, and whether that takes others too."""
    listed = [_parameters(model), _parameters(inner)]
    named: set[object] = {
        each.name
        for parameters in listed
        for each in parameters or ()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
    return named, listed[1] is None or any(each.kind is each.VAR_KEYWORD for each in listed[1])
