"""The `reticent` command as a process of its own."""

import gc

from reticent._cli import main


def _launch() -> int:
    status = main()
    # This spares the interpreter its last search of all objects for cycles, a sixth of a small
    # query's time. Threads, exit handlers and streams end as usual, and every command closes what
    # it opens, so nothing waits on a finalizer.
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(_launch())
