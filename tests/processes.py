"""Real processes that start quickly, by forking from a server that has loaded Reticent."""

import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pytest", "pandas", "pyarrow.dataset", "reticent._cli.query", "reticent._tables.release.table"]
)


def use_state_folder(patch, folder):
    """Where the user's record of ledgers goes, for this process and those that it starts."""
    for variable in "XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
        patch.setenv(variable, str(folder))


def _run(program, arguments, ends, environment):
    os.environ.clear()
    os.environ.update(environment)
    for number, end in enumerate(ends):
        os.dup2(end.fileno(), number)
    sys.stdin, sys.argv = os.fdopen(0), ["-c", *arguments]
    exec(program, {})


class Program:
    """As `Popen` of `python -c program`, with a pipe for each stream. It must print little."""

    def __init__(self, program, *arguments):
        (given, stdin), (stdout, output), (stderr, messages) = (
            _CONTEXT.Pipe(duplex=False) for _ in range(3)
        )
        ends = given, output, messages
        self._process = _CONTEXT.Process(
            target=_run, args=(program, [*map(str, arguments)], ends, dict(os.environ))
        )
        self._process.start()
        self.stdin, self.stdout, self.stderr = (
            os.fdopen(os.dup(end.fileno()), mode)
            for end, mode in zip((stdin, stdout, stderr), "wrr", strict=True)
        )
        for end in *ends, stdin, stdout, stderr:
            end.close()

    def communicate(self):
        self.stdin.close()
        with self.stdout, self.stderr:
            printed = self.stdout.read(), self.stderr.read()
        self._process.join()
        self.returncode = self._process.exitcode
        return printed
