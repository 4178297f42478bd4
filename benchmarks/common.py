"""What the benchmarks share: timing, and rivals in environments of their own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

WORK = Path(__file__).parent / ".work"


def best_seconds(work, repeats=3, clock=time.perf_counter):
    """The quickest of several runs, which is the least disturbed by other programs."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


@contextmanager
def scratch():
    """A temporary folder that holds the user's record too, so each run has a budget of its own."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        yield folder


def rival_python(name, *requirements):
    """The interpreter of an environment that holds `requirements`, made on first use."""
    folder = WORK / name
    python, marker = folder / "bin/python", folder / "requirements"
    if not marker.exists() or marker.read_text() != repr(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        marker.write_text(repr(requirements))
    return python


def run_json(python, script, *arguments):
    """Run a script in a process of its own, and read the JSON that it prints last."""
    output = subprocess.check_output([python, script, *map(str, arguments)], text=True)
    return json.loads(output.splitlines()[-1])


def verdict(met):
    return "met" if met else "MISSED"
