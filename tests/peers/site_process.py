"""The real command, with replayable noise and a chosen moment to be killed at.

Usage: site_process.py LOG MOMENT ARGUMENTS...  A moment is "drawn:N", "stored:N" or "never".
"""

import os
import signal
import sys
from pathlib import Path

from support import use_keyed_noise

from reticent._cli import main
from reticent.peers._journal import Journal

log, moment, *arguments = sys.argv[1:]
store = Journal.append


def reach(event):
    with Path(log).open("a") as stream:
        print(event, file=stream)
    if event == moment:
        os.kill(os.getpid(), signal.SIGKILL)


def append(journal, *message):
    store(journal, *message)
    reach(f"stored:{len(journal.messages)}")


Journal.append = append
use_keyed_noise(setattr, lambda round: reach(f"drawn:{round}"))
sys.exit(main(arguments))
