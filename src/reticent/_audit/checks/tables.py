"""Releases from a table, made as a custodian makes them and held to what the ledger was charged."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from reticent._accounting import EVERYONE, FREE, Cost
from reticent._audit.checks import table_people as people
from reticent._audit.checks.table_taps import TAPS
from reticent._audit.findings import Check, Finding, claimed, sampled
from reticent._audit.replay import Replay, Step
from reticent._census import census
from reticent._tables.engines.duckdb import partitioning
from reticent._tables.engines.histogram import Histogram
from reticent._tables.measure import auto_limits, picks
from reticent._tables.release.published import Release
from reticent._tables.release.table import Table, open

_BATCH = 25_000  # trials on each input in one release


@dataclass(frozen=True)
class Case:
    """One kind of release. Every case is replayed."""

    ask: str | Mapping[str, str] | Callable[..., Release]
    """SQL, or a function of the table and the options."""
    options: Mapping[str, Any]
    others: int | None = None
    """To audit the column `v` statistically too: how many people each group has anyway."""
    tiered: bool = False
    single: bool = False
    budget: dict[str, Any] = field(default_factory=dict)
    times: int = 1
    excess: int = 1
    """How many times the limit an intruder has. Only within it do they count in the first layer,
    which the estimates show in full."""
    in_sql: bool = False
    """Whether to bound people in SQL, as for a sample, on Spark, and if NumPy lacks the room."""
    weighted: bool = False
    """Whether `x` is each row's survey weight."""
    linked: bool = False
    """Whether there is a table `v`, whose rows reach their person through those of `u`."""

    @property
    def tiers(self) -> list[str]:
        return list(people.TIERS) if self.tiered else [EVERYONE]

    def release(self, rows: pa.Table, groups: int) -> tuple[Table, list[Release]]:
        areas = pa.table({"top": np.arange(groups) // 2, "g": np.arange(groups)})
        policy = people.policy(groups, tiered=self.tiered, single=self.single, budget=self.budget)
        data = {"t": rows} if self.single else {"t": rows, "u": rows, "areas": areas}
        if self.linked:
            policy["tables"]["v"] = people.LINKED
            data["u"], data["v"] = people.linked(rows)
        table = open(policy | {"weight": "x"} if self.weighted else policy, data=data)
        ask = self.ask if callable(self.ask) else partial(Table.query, sql=self.ask)
        with patch.object(partitioning, "MOST_ROWS", -1) if self.in_sql else nullcontext():
            return table, [ask(table, id=str(at), **self.options) for at in range(self.times)]

    def claims(self, table: Table) -> dict[str, Cost]:
        """What each tier was charged or, where people have balances, their whole budget."""
        part = "limit" if self.budget.get("accounting") == "individual" else "spent"
        return {tier: claimed(account[part]) for tier, account in table.budget().items()}

    def published(self, rows: pa.Table) -> tuple[dict[str, Cost], str]:
        table, releases = self.release(rows, people.GROUPS)
        parts = [part for release in releases for part in release.parts.values() or [release]]
        shown = [(part.rows, part.to_arrow().schema, part.receipt) for part in parts]
        history = [entry | {"time": None} for entry in table.history()]
        return self.claims(table), repr((shown, table.budget(), history))

    def run(self, name: str, trials: int) -> Iterator[Finding]:
        if self.others is not None:
            yield from self.draw(name, trials, self.others)
        if "sample" not in self.options:  # a sample's gain is over its coins, which a replay fixes
            yield from self.replay(name)

    def draw(self, name: str, trials: int, others: int) -> Iterator[Finding]:
        claims, (without, *each) = self.outputs(trials, others)
        for tier, outputs in zip(self.tiers, each, strict=True):
            yield sampled(self._row(name, tier), claims[tier], without, outputs)

    def outputs(self, trials: int, others: int) -> tuple[dict[str, Cost], Any]:
        """The published `v` by input, trial and release; NaN for a group that was withheld."""
        batches, inputs = [], len(self.tiers) + 1
        for done in range(0, trials, _BATCH):
            size = min(_BATCH, trials - done)
            rows = people.trial_groups(
                self.tiers, size, others, 1 if self.single else 2, self.excess
            )
            table, releases = self.release(rows, size * inputs)
            values = np.full((size * inputs, self.times), np.nan)
            for at, release in enumerate(releases):
                result = release.to_arrow()
                result = result.filter(result[0].is_valid())  # NULL is not a trial
                values[result[0].to_numpy(), at] = result["v"].to_numpy()
            batches.append(values.reshape(inputs, size, self.times))
        return self.claims(table), np.concatenate(batches, axis=1)

    def replay(self, name: str) -> Iterator[Finding]:
        crowd = people.crowd()
        replay = Replay(self.published, crowd, TAPS)
        claims = dict(replay.published[0])
        added = {tier: people.intruders(tier, single=self.single) for tier in self.tiers}
        if self.tiered:
            added["strict"]["a person who names two tiers"] = people.two_minds("strict")
            added["no tier"] = {"a person who misspells a tier": people.two_minds("pulbic")}
            claims["no tier"] = FREE
        for tier, each in added.items():
            neighbours = {who: pa.concat_tables([rows, crowd]) for who, rows in each.items()}
            yield replay.finding(self._row(name, tier), claims[tier], neighbours)

    def _row(self, name: str, tier: str) -> str:
        return f"{name}, {tier}" if self.tiered else name


def _by_group(aggregate: str) -> str:
    return f"SELECT g, {aggregate} AS v FROM t GROUP BY g"


_PURE = {"epsilon": 1, "noise": "laplace"}
_GAUSSIAN = {"epsilon": 1, "delta": 0.05, "noise": "gaussian"}
_KEYS = "SELECT h, COUNT(*) AS v FROM t GROUP BY h"
_ALL = "COUNT(*), AVG(x), VARIANCE(x), COUNT(DISTINCT p), QUANTILE(x, 0.9), MODE(k), SUM(k - 0.5)"
_EVERY_STEP = {"max_rows": "auto", "check_limits": True}
_SHARING = {
    "by k": "SELECT k, COUNT(*), AVG(x) FROM t GROUP BY k",
    "again": "SELECT k, AVG(x), COUNT(*) FROM t GROUP BY k",
    "in all": "SELECT COUNT(*), SUM(x) FROM t",
    "sum": "SELECT SUM(x), MEDIAN(x) FROM t",
    "by g": _by_group("COUNT(*), COUNT(DISTINCT p)"),
    "mean": "SELECT AVG(x) FROM t",
    "median": "SELECT MEDIAN(x) FROM t",
}

_CASES = {
    "count": Case(_by_group("COUNT(*)"), _PURE, others=0),
    "count-over-limit": Case(_by_group("COUNT(*)"), _PURE, others=0, excess=3),
    "count-gaussian": Case(_by_group("COUNT(*)"), _GAUSSIAN, others=0),
    "count-zcdp": Case(_by_group("COUNT(*)"), {"rho": 0.5}, 0, budget={"composition": "zcdp"}),
    "count-sampled": Case(_by_group("COUNT(*)"), _PURE | {"sample": 0.5}, others=0),
    "people": Case("SELECT COUNT(DISTINCT p) FROM t WHERE x > 50", _PURE),
    "sum": Case(_by_group("SUM(x - 30)"), _PURE, others=0),
    "sum-single-rows": Case(_by_group("SUM(x)"), _PURE, others=0, single=True),
    "variance": Case(_by_group("VARIANCE(x)"), _GAUSSIAN),
    "median": Case(_by_group("MEDIAN(k)"), _PURE, others=1),
    "extremes": Case(_by_group("MIN(x), MAX(x), MEDIAN(x)"), _PURE),
    "mode": Case(_by_group("MODE(k)"), _PURE, others=2),
    "join": Case("SELECT g, SUM(u.x) FROM t JOIN u ON t.p = u.p GROUP BY g", _PURE),
    "foreign-key": Case(
        "SELECT g, SUM(v.x) FROM v JOIN u ON parent = id JOIN t ON t.p = u.p GROUP BY g",
        _PURE,
        linked=True,
    ),
    "subquery": Case(
        "SELECT g, SUM(s) AS v FROM (SELECT MIN(g) AS g, SUM(x) AS s FROM t GROUP BY p) GROUP BY g",
        _PURE,
        others=0,
    ),
    "weighted-count": Case(
        _by_group("COUNT(*)"), _PURE | {"max_rows": 1}, others=0, single=True, weighted=True
    ),
    "weighted-mean": Case(_by_group("AVG(k), COUNT(DISTINCT p)"), _PURE, weighted=True),
    "weighted-median": Case(_by_group("MEDIAN(k)"), _PURE, weighted=True),
    # The budget is large enough to choose a limit on the weights.
    "weighted-limit": Case(
        _by_group("AVG(k), MEDIAN(x)"),
        {"epsilon": 8, "check_limits": True, "noise": "laplace"},
        single=True,
        weighted=True,
    ),
    "batch": Case({"a": _by_group("COUNT(*)"), "b": "SELECT AVG(x) FROM t"}, _GAUSSIAN),
    "shared-totals": Case(_SHARING, _PURE | {"max_rows": 2, "max_rows_per_group": 2}),
    "shared-limits": Case(_SHARING, _PURE | _EVERY_STEP),
    "shared-limits-gaussian": Case(_SHARING, _GAUSSIAN | _EVERY_STEP),
    "shared-limits-tiers": Case(_SHARING, _PURE | _EVERY_STEP | {"share": 0.125}, tiered=True),
    "shared-keys": Case({"a": _KEYS, "b": _KEYS}, _GAUSSIAN),
    "census": Case(census, {"levels": ["top", "g"], "by": "k"} | _GAUSSIAN),
    "bounds": Case(Table.bounds, {"column": "h"} | _PURE),
    "bias": Case(Table.bias, {"column": "x", "share": 0.125} | _PURE, tiered=True),
    "every-step": Case(f"SELECT g, {_ALL} FROM t GROUP BY g", _PURE | _EVERY_STEP),
    "every-step-gaussian": Case(f"SELECT h, {_ALL} FROM t GROUP BY h", _GAUSSIAN | _EVERY_STEP),
    "checked": Case(_by_group("SUM(x)"), _PURE | {"check_limits": True}),
    "median-tiers": Case(_by_group("AVG(x), MEDIAN(k)"), {"share": 0.125} | _PURE, tiered=True),
    "individual": Case(
        _by_group("COUNT(*)"),
        _PURE | {"epsilon": 0.5},
        others=0,
        budget={"accounting": "individual", "epsilon": 1, "delta": 0},
        times=4,
    ),
    "individual-zcdp": Case(
        _by_group("COUNT(*)"),
        {"share": 0.5},
        budget={"accounting": "individual", "composition": "zcdp"},
        times=3,
    ),
    **{
        method + ending: Case(
            _by_group("AVG(x)"),
            {"share": 0.125, "method": method} | noise,
            others=3,
            tiered=True,
        )
        for method in ("uniform", "threshold", "affine")
        for ending, noise in (("", _PURE), ("-gaussian", _GAUSSIAN))
    },
}
_CASES |= {
    f"{name}-sql": replace(_CASES[name], in_sql=True)
    for name in ("every-step", "every-step-gaussian", "median-tiers", "weighted-mean")
}


def _keys(name: str, trials: int) -> Iterator[Finding]:
    """A key that a single person holds, and one that others hold too."""
    options = {"epsilon": 2, "delta": 0.1}
    claims, (without, alone) = Case(_KEYS, options, single=True).outputs(trials, 0)
    # It is never released without that person, so only delta covers it: the half set aside.
    claim = Cost(Fraction(0), claims[EVERYONE].delta / 2)
    yield sampled(f"{name}, held by one", claim, np.isnan(without), np.isnan(alone))
    # The threshold lies between four people and five, so noise alone hides the fifth.
    yield from Case(_KEYS, options, others=4).run(name, trials)


def _limits(name: str, trials: int) -> Iterator[Finding]:
    """One more heavy person, among just enough of them to tip the choice.

    A release chooses once, so the real choice is repeated on the release's real losses. The claim
    is the most of epsilon that choosing may take.
    """

    def neighbours(epsilon: int, others: int) -> tuple[Replay, pa.Table, pa.Table]:
        case = Case("SELECT COUNT(*) FROM t", {"epsilon": epsilon, "max_rows": "auto"})
        # With too few people the choice takes next to nothing, so the others have one row each.
        ids = (np.r_[np.repeat(range(n), 3), 100 : 100 + others] for n in (2, 3))
        fewer, more = (people.rows(each, 0, 0, 0, "public") for each in ids)
        return Replay(case.published, fewer, TAPS), fewer, more

    # So few people are counted twice.
    replay, fewer, more = neighbours(1, 260)
    heavy = pa.concat_tables([fewer, people.rows(np.full(10_000, 99), 0, 0, 0, "public")])
    added = {"a heavy person": more, "a far heavier person": heavy}
    yield (found := replay.finding(name, replay.published[0][EVERYONE], added))
    if found.replayed is None:  # the two runs parted, so there is no one choice to repeat
        return
    replay, _, more = neighbours(8, 32)  # where the choice is sharp enough to measure
    claim = replay.published[0][EVERYONE]
    outputs = []
    for tape in replay.tape, replay.against(more):
        choice = tape.steps[-2]  # after the counts of people, and before the totals
        _, step, handicaps = choice.public
        losses = np.tile(choice.exact.astype(np.int64), (trials, 1))
        outputs.append(vars(auto_limits)["choose"](losses, step, np.array(handicaps)))
    yield sampled(f"{name}, the choice", Cost(claim.epsilon * Fraction(7, 100)), *outputs)


def _distinct(options: Mapping[str, Any], name: str, trials: int) -> Iterator[Finding]:
    """A value counts for one of its holders, so one more person can displace others."""

    def holding(person: Any, values: Any) -> pa.Table:
        return people.rows(person, 0, values, 0, "public")

    others = pa.concat_tables(
        [holding(1, np.arange(6)), holding(np.arange(2, 22), np.arange(10, 30))]
    )
    replay = Replay(Case("SELECT COUNT(DISTINCT x) FROM t", options).published, others, TAPS)
    added = people.intruders("public", single=False) | {
        "a person with a heavier person's values": holding(0, [0, 1]),
        "a person with everyone's values": holding(0, np.arange(300)),
    }
    neighbours = {who: pa.concat_tables([rows, others]) for who, rows in added.items()}
    yield replay.finding(name, replay.published[0][EVERYONE], neighbours)


def _picked(aggregate: str, name: str, trials: int) -> Iterator[Finding]:
    """One more row at the bound, among two sets of rows.

    In one it takes the target rank from a wide gap toward a narrow one, which moves their odds by
    the whole epsilon. The other is evenly spread, so the pick moves whatever rank it aims at.
    """
    case = Case(f"SELECT {aggregate} AS v FROM t", _PURE, single=True)
    table, _ = case.release(people.crowd(), people.GROUPS)
    extreme = aggregate.startswith(("MIN", "MAX"))
    depth = table.plan(str(case.ask), **case.options)["errors"]["v"]["margin"]
    rank = round(depth) if extreme and depth else 20
    gaps = np.repeat([0, 20, 200], [rank - 2, 4, rank - 2 + 8 * extreme])
    for kind, values in ("gaps", gaps), ("spread", np.arange(0, 200, 2)):
        fewer, more = (people.rows(0, 0, 0, 0, "public", h) for h in (values, np.append(values, 0)))
        replay = Replay(case.published, fewer, TAPS)
        claim = replay.published[0][EVERYONE]
        found = replay.finding(f"{name}, {kind}", claim, {"a row at the bound": more})
        if found.replayed is None or found.violated:
            yield found
            continue
        steps = replay.tape.steps[-1], replay.against(more).steps[-1]
        drawn = sampled(found.name, claim, *(_repeated(each, trials, extreme) for each in steps))
        yield replace(drawn, replayed=found.replayed, replays=found.replays)


def _repeated(step: Step, trials: int, extreme: bool) -> Any:
    """A release picks once, so the real pick is repeated on the release's real histogram."""
    ticks, target, rate, spare = step.public
    held, masses = np.tile([[tick for _, tick in step.exact], [*step.exact.values()]], trials)
    rows = Histogram(np.repeat(np.arange(trials), len(step.exact)), held, masses)
    if extreme:
        return vars(picks)["pick_extremes"](rows, ticks, target, rate, trials).T
    return vars(picks)["pick_quantiles"](rows, ticks, target, rate, np.repeat(spare, trials)).T


_WHOLE = "LEAST(GREATEST(h, 0), 200)"
_PICKED = {"quantile": f"MEDIAN({_WHOLE})", "min": f"MIN({_WHOLE})", "max": f"MAX(-{_WHOLE})"}

CHECKS = [
    *(Check(f"tables/{name}", case.run) for name, case in _CASES.items()),
    Check("tables/keys", _keys),
    Check("tables/limits", _limits),
    Check("tables/distinct", partial(_distinct, _PURE)),
    Check("tables/distinct-gaussian", partial(_distinct, _GAUSSIAN)),
    *(Check(f"tables/{name}", partial(_picked, each)) for name, each in _PICKED.items()),
]
