"""The small TOML files that sites exchange: read with checked types, and never overwritten."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from reticent._errors import PolicyError
from reticent._files import drafted
from reticent._policy.sections import section

FORMAT_VERSION = 1
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}\Z")]
"""Of a site or a run. It goes into file names and ledger ids."""
Key = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

_Section = TypeVar("_Section", bound=Struct)


def checked(raw: object, kind: type[_Section], where: str) -> _Section:
    try:
        return section(raw, kind, where)
    except PolicyError as error:
        raise PolicyError(
            str(error).replace("docs/reference/policy.md", "docs/guides/peers.md")
        ) from None


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise PolicyError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    return parse_document(text, str(path))


def parse_document(text: bytes, name: str) -> dict[str, Any]:
    """The file's keys, less its format, which must be this one."""
    try:
        raw = tomllib.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"{name} is not valid TOML in UTF-8: {error}. Correct it.") from None
    if (version := raw.pop("format", None)) != FORMAT_VERSION:
        found = "no format line" if version is None else f"format {version!r}"
        raise PolicyError(
            f"{name} has {found}, and this Reticent reads format = {FORMAT_VERSION}. Check the "
            "path, or upgrade Reticent."
        )
    return raw


def toml_text(comment: str, values: Mapping[str, Any]) -> bytes:
    lines = [f"# {comment}", *_table({"format": FORMAT_VERSION, **values}, ())]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _table(values: Mapping[str, Any], path: tuple[str, ...]) -> list[str]:
    # A feature's table is written in line, which keeps the features in their order.
    tables = {
        key: value
        for key, value in values.items()
        if isinstance(value, Mapping) and path != ("features",)
    }
    lines = [
        f"{_key(key)} = {_value(value)}"
        for key, value in values.items()
        if key not in tables and value is not None
    ]
    if lines and path:
        lines = ["", f"[{'.'.join(map(_key, path))}]", *lines]
    return lines + [line for key, table in tables.items() for line in _table(table, (*path, key))]


def _key(key: str) -> str:
    return key if key.isascii() and key.replace("_", "").isalnum() else _value(key)


def _value(value: object) -> str:
    if isinstance(value, str):
        escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
        return f'"{"".join(escaped)}"'
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_key(key)} = {_value(each)}' for key, each in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(value).lower().removesuffix(".0")


def write_documents(folder: Path, documents: Mapping[str, bytes]) -> None:
    """Write new files, having checked that none exists. A .key file is for its owner alone."""
    try:
        for name in documents:
            if (folder / name).exists():
                raise PolicyError(f"{folder / name} exists already. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in documents.items():
            with drafted(folder / name, replace=False, private=name.endswith(".key")) as draft:
                draft.write_bytes(text)
    except OSError as error:
        raise PolicyError(
            f"{folder} cannot be written: {error.strerror}. Choose another."
        ) from None
