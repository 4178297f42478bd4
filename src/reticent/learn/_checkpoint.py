"""The checkpoint file. It holds only noisy results, and no authority: the ledger has that."""

import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.serialization import config

from reticent._errors import QueryError
from reticent._files import drafted
from reticent.learn._base_weights import differing

# docs/privacy/learn-privacy.md describes the file. A change needs a new version and a fixture.
FORMAT = "reticent.learn"
FORMAT_VERSION = 2

_FOLDER = 0x10  # among the attributes of a zip archive's member


@dataclass(frozen=True)
class Checkpoint:
    run: str
    """The id of the charge."""
    taken: int
    model: dict[str, Any]
    base: dict[str, str]
    """The checksum of each weight that `model` leaves out."""
    optimizer: dict[str, Any]

    def write(self, path: Path) -> None:
        # A schedule may leave NumPy numbers in the optimiser, which safe loading refuses.
        plain = tree_map_only(np.generic, lambda number: number.item(), self.optimizer)
        stored = {"format": FORMAT, "version": FORMAT_VERSION, **vars(self), "optimizer": plain}
        try:
            with (
                drafted(path, replace=True) as draft,
                draft.open("wb") as file,
                config.patch({"save.compute_crc32": True}),  # type: ignore[attr-defined]
            ):
                torch.save(stored, file)
        except (OSError, RuntimeError) as error:
            raise QueryError(
                f"The checkpoint {path} cannot be written: {getattr(error, 'strerror', error)}. "
                "Check that its folder exists, is writable and has free space."
            ) from None

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        def outline(weights: dict[str, Any], state: dict[str, Any]) -> object:
            shapes = {name: getattr(value, "shape", None) for name, value in weights.items()}
            shapes |= dict.fromkeys(self.base.keys() & shapes.keys())
            return shapes, [group["params"] for group in state["param_groups"]]

        # Checked first, as loading stops halfway and leaves the model a mixture.
        current = optimizer.state_dict()
        whole = self.model | self.base
        alike = outline(whole, self.optimizer) == outline(model.state_dict(), current)
        if not alike or optimizer.defaults.keys() - self.optimizer["param_groups"][0].keys():
            raise QueryError(
                "The checkpoint is of another model or optimiser. Build the same ones to resume "
                "it, or give another checkpoint path to pay for a new run."
            )
        if name := differing(model, self.base):
            raise QueryError(
                f"The checkpoint holds adapters for other frozen weights: {name!r} differs. Load "
                "the same base model in the same dtype, under the same torch.manual_seed if any of "
                "it is random. Or give another checkpoint path to pay for a new run."
            )
        model.load_state_dict(self.model, strict=not self.base)
        optimizer.load_state_dict(self.optimizer)


def checkpoint_path(given: object) -> Path:
    if not isinstance(given, str | PathLike):
        raise QueryError(f"checkpoint must be the path of a file, not {given!r}.")
    return Path(given).resolve()


def check_readable(path: Path) -> None:
    if classes := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        path.unlink()
        raise QueryError(
            f"The state of the model or optimiser holds {classes[0]}, which a checkpoint "
            "cannot load safely. Keep only tensors and plain values there."
        )


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if there is no file yet. Loading runs no code from the file."""
    if not path.exists():
        return None
    damaged = QueryError(
        f"{path} is not a whole Reticent checkpoint. It was left as it is. Check the path, or "
        "restore a copy: any earlier one of the same run will do."
    )
    try:
        _check_sums(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch.load raises a different error for each kind of damage
        raise damaged from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise damaged
    if stored.get("version") not in (1, FORMAT_VERSION):
        raise QueryError(
            f"The checkpoint {path} has format {stored.get('version')}, and this Reticent reads "
            f"up to {FORMAT_VERSION}. Upgrade Reticent."
        )
    if stored["version"] == 1:
        stored["base"] = {}
    fields = {"run": str, "taken": int, "model": dict, "base": dict, "optimizer": dict}
    if not all(isinstance(stored.get(name), kind) for name, kind in fields.items()):
        raise damaged
    return Checkpoint(**{name: stored[name] for name in fields})


def _check_sums(path: Path) -> None:
    """torch.save writes a CRC-32 of each tensor, unless told not to, and torch.load reads none."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # torch.load skips a member that is marked as a folder, and leaves its memory as it was.
        if any(member.external_attr & _FOLDER for member in members):
            raise zipfile.BadZipFile
        if any(member.CRC for member in members) and archive.testzip():
            raise zipfile.BadZipFile
