"""The `reticent` command as a process of its own, which is tuned to start and end quickly."""

import atexit
import gc
import os
import sys
from contextlib import suppress


class _WithoutPandas:
    """Arrow loads pandas if it can. No command needs it, and it takes longer than a small query."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _launch() -> int:
    command, is_done = sys.argv[1:2], False
    if command != ["audit"]:  # it runs the user's code, which may need pandas
        sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(200_000)  # imports make many objects and little garbage

    @atexit.register  # before any other, so it runs after them, and after all threads have ended
    def end() -> None:
        """Taking the modules apart would add a few per cent to a small query."""
        gc.freeze()
        if is_done and command in (["query"], ["plan"]):  # these leave no file open
            with suppress(OSError, ValueError):  # the usual way out reports a broken stream
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(0)

    from reticent._cli import main

    status = main()
    is_done = status == 0
    return status


if __name__ == "__main__":
    raise SystemExit(_launch())
