"""`reticent serve`, on simulated rows. Give `deadlines`, `overhead`, `memory`, `race` or `kills`.

deadlines  The time that the worst tables within the limits take, as a share of what is allowed.
overhead   `plan` over HTTP, less the same in the process. Target: at most 10 ms.
memory     Both processes' memory over 10,000 requests. Target: flat.
race       Fifty clients against an allowance that covers ten, and a light analyst beside them.
kills      100 kills at random moments. The ledger must verify, and hold every answer given.
"""

import logging
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import scratch

import reticent as rt
from reticent._accounting import Cost, parse_epsilon
from reticent._ledger.verifying import verify

POLICY = """
source = "t.parquet"
person = "id"
budget = {{ epsilon = 1e6, delta = 0.1, accounting = "{accounting}" }}
limits.max_rows = 5
columns.x.bounds = [0, 100]
columns.y.bounds = [0, 1e6]
columns.g.keys = {keys}
columns.note.type = "text"
columns.day = {{ type = "date", bounds = [2020-01-01, 2024-12-31] }}
"""
SQL = "SELECT g, AVG(x) FROM t GROUP BY g"
WINDOW = "OVER (PARTITION BY id ORDER BY y ROWS BETWEEN 5000 PRECEDING AND 5000 FOLLOWING)"
COUNT, FIRST = "SELECT COUNT(*) FROM t WHERE", "SELECT id, MIN(day) d FROM t GROUP BY id"
TEN = ", ".join(f"STDDEV(x + {n}) AS s{n}" for n in range(10))
QUERIES = {
    "count": "SELECT COUNT(*) FROM t",
    "means by group": SQL,
    "ten aggregates": f"SELECT g, {TEN} FROM t GROUP BY g",
    "medians": "SELECT g, MEDIAN(y), MAX(y) FROM t GROUP BY g",
    "private keys": "SELECT note, COUNT(*) FROM t GROUP BY note",
    "distinct values": "SELECT COUNT(DISTINCT g) FROM t",
    "50,000 groups": "SELECT g, day, COUNT(*) FROM t GROUP BY g, day",
    "text": f"{COUNT} LENGTH(UPPER(REPLACE(note, 'é', 'ÉÉ'))) > LENGTH(TRIM(note))",
    "searches": f"SELECT COUNT(*) FROM t WHERE note LIKE '%{'é' * 40}_b%'",
    "dates": "SELECT COUNT(*) FROM t WHERE STRFTIME(day + INTERVAL 1 MONTH, '%Y-%m') > '2022'",
    "functions": "SELECT COUNT(*) FROM t WHERE ROUND(POWER(x, LN(y)), 2) % 7 > SQRT(y) / EXP(x)",
    "casts": f"{COUNT} TRY_CAST(note AS DOUBLE) > 1 OR TRY_CAST(note AS DATE) > day",
    "bad dates": f"{COUNT} MAKE_DATE(2020, CAST(x AS INTEGER) + 13, 1) > day",
    "lists": f"{COUNT} LENGTH(note) IN ({', '.join(f'x + {n}' for n in range(20))})",
    "by person": "SELECT AVG(m) FROM (SELECT id, MEDIAN(x) m FROM t GROUP BY id)",
    "text by person": "SELECT COUNT(m) FROM (SELECT id, MIN(note) m FROM t GROUP BY id)",
    "window": f"SELECT AVG(s) FROM (SELECT AVG(x) {WINDOW} s FROM t)",
    "window of text": f"SELECT COUNT(*) FROM (SELECT MAX(note) {WINDOW} s FROM t) WHERE s > 'a'",
    "semi-join": "SELECT COUNT(*) FROM t WHERE id IN (SELECT id FROM t WHERE x > 1)",
    "semi-join in OR": "SELECT COUNT(*) FROM t WHERE x < 1 OR id IN (SELECT id FROM t WHERE x > 1)",
    "anti-join": f"{COUNT} NOT EXISTS (SELECT 1 FROM t b WHERE t.id = b.id AND t.g = b.g)",
    "join to totals": f"SELECT SUM(x) FROM t JOIN ({FIRST}) f ON t.id = f.id AND day > d",
    "sample": "SELECT COUNT(*) FROM t",
    "balances": "SELECT COUNT(*) FROM t",
    "self-join": "SELECT SUM(a.x * b.x) FROM t a JOIN t b ON a.id = b.id AND a.y < b.y",
}  # fmt: skip


def write(folder, rows, each=4, accounting="tiers", text=1):
    rng = np.random.default_rng(1)
    notes = np.char.add("é" * text, (np.arange(rows) // 2).astype(str))
    days = np.datetime64("2020-01-01") + rng.integers(0, 1800, rows)
    columns = {"id": np.arange(rows) // each, "g": rng.integers(0, 27, rows), "note": notes}
    columns |= {"x": rng.uniform(0, 100, rows), "y": rng.uniform(0, 1e6, rows), "day": days}
    if text > 1:
        columns["id"] = np.char.add("é" * text, columns["id"].astype(str))
    pq.write_table(pa.table(columns), folder / "t.parquet")
    (folder / "t.toml").write_text(POLICY.format(accounting=accounting, keys=[*range(27)]))
    return folder / "t.toml"


def add(policy, name, epsilon):
    limit = Cost(parse_epsilon(epsilon), parse_epsilon("0.01"))
    return rt.open(policy)._ledger.add_analyst(name, limit)


@contextmanager
def served(policy, *flags):
    command = [sys.executable, "-m", "reticent", "serve", policy, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http\S+", process.stderr.readline())[0]
        finally:
            process.terminate()


def client(url, token):
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=None)


def deadlines(folder):
    """In processor time, as if there were one core, and without the allowance for the dry run."""
    from reticent._policy import read_policy
    from reticent._server.answers import Answers
    from reticent._server.deadlines import seconds_allowed
    from reticent._server.limits import Limits
    from reticent._sources.connection import one_database

    def shares(names, limits, **shape):
        policy = write(Path(tempfile.mkdtemp(dir=folder)), limits.most_rows, text=97, **shape)
        add(policy, "a", 1e6)
        with one_database():
            answers = Answers(read_policy(policy), limits)
            answers.load()
            for name in names:
                body = {"sql": QUERIES[name], "epsilon": 10, "delta": 1e-6}
                body |= {"sample": 0.5} if name == "sample" else {}
                answers.prepare(answers.served.runner.ledger.analysts()["a"], body, "json")
                answers.charge()
                start = time.process_time()
                answers._pending.measure()
                taken = time.process_time() - start
                found.setdefault(name, [seconds_allowed(answers._pending.plans, {}, limits, 0)])
                found[name].append(taken)

    found, limits = {}, Limits(longest_wait=1000)
    shares(["means by group"], limits)  # for the imports, as the service does
    found.clear()
    for each in 1, limits.most_rows:
        shares([*QUERIES][:-2], limits, each=each)
        shares(["balances"], limits, each=each, accounting="individual")
    shares(["self-join"], Limits(most_rows_each=50, longest_wait=1000), each=50)
    print("| Query | Allowed, s | Worst taken, s | Share |\n|---|--:|--:|--:|")
    for name, (allowed, *taken) in found.items():
        print(f"| {name} | {allowed:.2f} | {max(taken):.2f} | {max(taken) / allowed:.0%} |")


def overhead(folder):
    policy = write(folder, 20_000)
    table, token, times = rt.open(policy), add(policy, "a", 100), ([], [], [])
    with served(policy) as (_, url), client(url, token) as http:
        remote = rt.connect(url, token=token)
        sides = [
            lambda: table.plan(SQL, epsilon=1),
            lambda: http.post("/v1/plan", json={"sql": SQL, "epsilon": 1}).raise_for_status(),
            lambda: remote.plan(SQL, epsilon=1),
        ]
        for _ in range(200):
            for side, taken in zip(sides, times, strict=True):
                start = time.perf_counter()
                side()
                taken.append(1000 * (time.perf_counter() - start))
        start = time.perf_counter()
        remote.query("SELECT g, SUM(x) FROM t GROUP BY g", epsilon=1)
        print(f"A new query is answered in {time.perf_counter() - start:.2f} s.")
    local, *others = np.median(times, axis=1)
    print(f"plan takes {local:.1f} ms. HTTP adds {others[0] - local:.1f}, and through")
    print(f"reticent.connect {others[1] - local:.1f}.")


def memory(folder):
    def megabytes(pid):
        (worker,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = (int(Path(f"/proc/{p}/statm").read_text().split()[1]) for p in (pid, worker))
        return " | ".join(f"{each * os.sysconf('SC_PAGESIZE') / 1e6:.0f}" for each in pages)

    token = add(policy := write(folder, 20_000), "a", 1e3)
    with (
        served(policy, "--slower", "2") as (process, url),
        client(url, token) as http,
    ):
        print("| Requests | Server, MB | Worker, MB |\n|--:|--:|--:|")
        for at in range(1, 10_001):
            new = {"sql": f"SELECT g, AVG(x) FROM t WHERE y > {at} GROUP BY g", "epsilon": 1}
            same = {"sql": SQL, "epsilon": 1}
            if at % 50 == 0:  # a new query: 20 in earnest, and 180 on simulated rows
                response = http.post("/v1/query", json=new | {"mock": at % 500 > 0})
            elif at % 2:
                response = http.post("/v1/plan" if at % 4 == 1 else "/v1/query", json=same)
            else:
                response = http.get(random.choice(["/v1/budget", "/v1/schema", "/v1/releases"]))
            response.raise_for_status()
            if at % 2000 == 0:
                print(f"| {at:,} | {megabytes(process.pid)} |", flush=True)


def race(folder):
    policy = write(folder, 20_000)
    tokens = add(policy, "many", 10), add(policy, "light", 10)
    with served(policy) as (_, url), ThreadPoolExecutor(50) as pool:

        def ask(token, id):
            with client(url, token) as http:
                return http.post("/v1/query", json={"sql": SQL, "epsilon": 1, "id": id}).status_code

        racing = [pool.submit(ask, tokens[0], str(at)) for at in range(50)]
        time.sleep(3)
        start = time.perf_counter()
        light = ask(tokens[1], "light"), round(time.perf_counter() - start, 1)
        print(f"Statuses: {Counter(each.result() for each in racing)}. The other's, and s: {light}")


def kills(folder):
    policy = write(folder, 2000, accounting="individual")
    token, given = add(policy, "a", 1e4), {}

    def keep_asking(url, round):
        with suppress(httpx.TransportError), client(url, token) as http:
            for at in range(1000):
                body = {"sql": SQL, "epsilon": 1, "id": f"{round}-{at}"}
                if (response := http.post("/v1/query", json=body)).status_code == 200:
                    given[body["id"]] = response.json()["rows"]

    for round in range(100):
        with served(policy, "--most-rows", "2000") as (process, url):
            (asking := threading.Thread(target=keep_asking, args=(url, round))).start()
            time.sleep(random.uniform(0, 3))
            process.kill()
            asking.join()
    table, found = rt.open(policy), verify(folder / "t.ledger")
    assert all(table.show(f"a/{id}")._json()["rows"] == rows for id, rows in given.items())
    assert table._ledger.analysts()["a"].spent.epsilon == found.charges
    print(f"It verifies: {found.charges} charges, and all {len(given)} answers among them.")


if __name__ == "__main__":
    logging.disable()
    parts = {part.__name__: part for part in (deadlines, overhead, memory, race, kills)}
    for chosen in sys.argv[1:] or parts:
        with scratch() as place:
            parts[chosen](Path(place))
