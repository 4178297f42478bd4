"""A fork while another thread is in a transaction."""

import subprocess
import sys

FORKING = """
import os, sys, threading, time
from reticent._accounting import Cost
from reticent._ledger import Ledger, Terms, store

store._LOCK_WAIT_SECONDS = 3
ledger, inside = Ledger(sys.argv[1], Terms("row", {"everyone": Cost(9)})), threading.Event()

def hold():
    with ledger.locked():
        inside.set()
        time.sleep(0.3)

threading.Thread(target=hold).start()
inside.wait()
if child := os.fork():
    os.waitpid(child, 0)
ledger.charge("query", {}, {"everyone": Cost(1)}, "parent" if child else "child")
print(*(entry.id for entry in ledger.history() if entry.id), flush=True)
"""


def test_the_child_can_use_the_ledger(tmp_path):
    command = [sys.executable, "-c", FORKING, tmp_path / "t.ledger"]
    assert subprocess.check_output(command, text=True, timeout=60) == "child\nchild parent\n"
