"""A small served table: in this process for its logic, and on loopback for the rest."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from fractions import Fraction
from unittest.mock import patch

import httpx

import reticent as rt
from reticent._accounting import Cost
from reticent._ledger.analysts import token_digest
from reticent._policy import read_policy
from reticent._server.answers import Answers
from reticent._server.limits import Limits
from reticent._server.listening import Address, Listener
from reticent._server.replies import Reply
from reticent._server.service import Service

SQL = "SELECT region, COUNT(*) AS n, AVG(amount) AS mean FROM visits GROUP BY region"
SMALL = Limits(most_rows=2000, slower=2)
COLUMNS = """
limits.max_rows = 2
columns.amount.bounds = [0, 100]
columns.region.keys = ["north", "south"]
columns.note.type = "text"
"""


def write(folder, budget="budget = { epsilon = 1e7, delta = 0.01 }", more=COLUMNS):
    """600 people with two rows each. A third are in the north, and a third are strict."""
    rows = [
        f"{n // 2},{'south' if n // 2 % 3 else 'north'},{n % 50},{'ab'[n % 2]},"
        f"{'loose' if n // 2 % 3 else 'strict'}\n"
        for n in range(1200)
    ]
    (folder / "visits.csv").write_text("id,region,amount,note,consent\n" + "".join(rows))
    policy = folder / "visits.toml"
    policy.write_text(f'source = "visits.csv"\nperson = "id"\n{budget}\n{more}')
    return policy


def add(policy, name, epsilon=1e6, delta=0):
    limit = Cost(Fraction(str(epsilon)), Fraction(str(delta)))
    return rt.open(policy)._ledger.add_analyst(name, limit)


class Direct:
    """What the worker does for each request, without the waiting."""

    def __init__(self, policy, limits=SMALL):
        self.answers = Answers(read_policy(policy), limits)

    def reply(self, token, job, *args):
        if self.answers.is_stale():
            with patch("reticent._server.slots._block_until"):
                self.answers.load()
        return job(self.answers, self.answers.analyst(token_digest(token)), *args)

    def get(self, token, job, *args):
        return json.loads(self.reply(token, job, *args).body)

    def query(self, token, sql=SQL, **options):
        reply = self.reply(token, Answers.prepare, {"sql": sql, **options}, "json")
        if not isinstance(reply, Reply):
            self.answers.charge()
            self.answers.measure()
            reply = self.answers.publish("json")
        return json.loads(reply.body)

    def seconds(self, token, sql, **options):
        reply = self.reply(token, Answers.plan, {"sql": sql, "epsilon": 1, **options}, "json")
        return float(reply.headers["Reticent-Deadline"])


@contextmanager
def serving(policy, limits=SMALL, **address):
    """Yields the address and the service, which runs on a thread."""
    service, started = Service(read_policy(policy), limits), threading.Event()
    listener = Listener(service, Address(port=0, **address))
    thread = threading.Thread(target=listener.run, args=[started.set])
    thread.start()
    try:
        while not started.wait(0.1):
            assert thread.is_alive()
        yield listener.url, service
    finally:
        listener.stop()
        thread.join()


@contextmanager
def serve_command(*arguments):
    command = [sys.executable, "-m", "reticent", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http\S+", process.stderr.readline())[0], process
        finally:
            process.kill()


def client(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=url, headers=headers, timeout=300, verify=False, trust_env=False)
