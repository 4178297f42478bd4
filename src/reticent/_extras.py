"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from reticent._errors import ReticentError

_EXTRAS = {
    "adbc_driver_postgresql": "postgresql",
    "matplotlib": "plot",
    "pyreadstat": "stats",
    "pyspark": "spark",
    "zmq": "peers",
    **dict.fromkeys(("litestar", "uvicorn", "httpx"), "serve"),
    **dict.fromkeys(("torch", "dp_accounting", "cryptography"), "learn"),
}


def require(library: str, extra: str | None = None) -> Any:
    """Import the library, or say how to install it."""
    try:
        return import_module(library)
    except ImportError:
        library = library.partition(".")[0]
        remedy = f"Run: pip install {library}"
        if extra := extra or _EXTRAS.get(library):
            remedy = f'In Reticent\'s folder, run: pip install ".[{extra}]"'
        raise ReticentError(f"This needs {library}. {remedy}") from None
