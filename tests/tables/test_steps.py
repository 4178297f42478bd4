"""Every paid step against the reference, and all of them together against one more person.

The queries have joins, private keys, automatic limits, survey weights, distinct counts,
quantiles, modes, samples and checks.
"""

import math
from collections import defaultdict
from contextlib import ExitStack
from fractions import Fraction
from unittest.mock import patch

import mpmath
import numpy as np
import pyarrow as pa
import reference
from generated import BOUNDS, SCHEMA, conditions, crowds, numbers, person_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from tables_kit import TIERS, run_of, table

from reticent._tables.measure import auto_limits, people_count, picks, private_keys, steps
from reticent._tables.plan import noises
from reticent._tables.plan.request import read_request
from reticent._tables.release.queries import Queries
from reticent._tables.release.questions import read_questions

SECRET = "5e"
LOOKUP = [{"code": "a", "z": 1.0}, {"code": "b", "z": 2.0}, {"code": "b", "z": 3.0}]
SCHEMAS = {
    "t": SCHEMA,
    "u": pa.schema({"who": pa.int64(), "w": pa.float64()}),
    "l": pa.schema({"code": pa.string(), "z": pa.float64()}),
}
CHOSEN = {"y": [0.0, 5.0, 77.0], "h": ["a", "z"]}
ITEMS = [
    "COUNT(*)", "SUM(x)", "AVG(x)", "VARIANCE(x)", "STDDEV_POP(y * 2)", "MEDIAN(x)",
    "QUANTILE(x, 0.9)", "QUANTILE(k, 0.25)", "MODE(g)", "MODE(k > 1)", "MIN(x)", "MAX(k)",
    "COUNT(DISTINCT x)", "COUNT(DISTINCT g)",
]  # fmt: skip


@st.composite
def cases(draw):
    single = draw(st.integers(0, 4)) == 4
    tables = {"l": {"public": True, "columns": {"code": {"type": "text"}, "z": {"type": "number"}}}}
    joins = {"": [], "JOIN l ON g = code": ["SUM(z)"], "LEFT JOIN l ON l.code = t.g": ["MODE(z)"]}
    if not single:
        tables["u"] = {"person": "who", "columns": {"w": {"bounds": [-1, 9]}}}
        joins["JOIN u ON who = p"] = ["SUM(w)", "COUNT(DISTINCT p)"]
        joins[""] = ["COUNT(DISTINCT CASE WHEN k > 1 THEN p END)"]
        joins["LEFT JOIN u ON t.p = u.who AND w > 0 JOIN l ON z = k"] = ["MEDIAN(w)", "COUNT(w)"]
    join = draw(st.sampled_from(["", *joins]))
    policy = {
        "limits": draw(st.sampled_from([{}, {}, {"max_rows": 3, "max_rows_per_group": 2}])),
        "columns": {
            "x": {"bounds": draw(st.sampled_from(BOUNDS))},
            "y": {"bounds": (-3, 4)},
            "g": {"keys": ["a", "b", "c"]},
            "h": {"type": "text"},
            "k": {"keys": [1, 2, 3]},
            "d": {"type": "date", "bounds": ["1990-01-01", "2030-12-31"]},
        },
        "budget": draw(st.sampled_from([TIERS, {"epsilon": 3, "delta": 1e-3}]))
        | {"composition": draw(st.sampled_from(["basic", "basic", "zcdp"]))},
        "tables": tables,
        "one_row_per_person": single,
    }
    grouping = draw(st.sampled_from(["", "g", "DATE_TRUNC('year', d)", "y", "k, h", "y, g, h"]))
    options = {
        "share": "0.3",
        "noise": draw(st.sampled_from(["laplace", "gaussian"])),
        "check_limits": draw(st.booleans()),
        # Where rows are people, their coins are tossed by position, which one more row can shift.
        "sample": None if single else draw(st.sampled_from([None, None, 0.75])),
    }
    if {"y", "h"} & set(grouping.split(", ")):
        options["noise"] = "auto"
    items = draw(st.lists(st.sampled_from(ITEMS + joins[join] * 3), min_size=1, max_size=4))
    if {"COUNT(DISTINCT x)", "COUNT(DISTINCT g)"} & set(items):
        options["sample"] = None
    if draw(st.booleans()):
        policy["weight"] = "s"
        policy["columns"]["s"] = {"bounds": draw(st.sampled_from([(0, 70), (0.5, 3.3), (1, 2)]))}
    selected = ", ".join(f"{item} AS a{at}" for at, item in enumerate(items))
    sql = f"SELECT {selected} FROM t {join} WHERE {draw(conditions)}"
    return policy, sql + f" GROUP BY {grouping}" * bool(grouping), options, draw(st.integers(0, 6))


def extra_rows(people):
    return st.lists(
        st.fixed_dictionaries({"who": st.sampled_from(people), "w": numbers}), max_size=5
    )


class Watched:
    """A release's steps, with keys and limits forced, noting what goes into each random choice."""

    def __init__(self, case, rows, extra, run_of=run_of):
        policy, sql, options, self.rung = case
        self.rows = [row | {"h": row["g"], "s": row["y"]} for row in rows]
        self.others = {"u": extra, "l": LOOKUP}
        data = {
            name: pa.Table.from_pylist(self.others[name], SCHEMAS[name])
            for name in policy["tables"]
        }
        data["t"] = pa.Table.from_pylist(
            self.rows, pa.schema([*SCHEMA, ("h", pa.string()), ("s", pa.float64())])
        )
        opened = table(data, frames=True, **policy)
        planner = Queries(
            read_questions(sql), read_request(options)[0], opened._runner.published
        ).planner
        (self.plan,) = planner(opened._policy, opened._ledger.accounts())
        self.asked, self.scales, self.choices, self.quantiles = defaultdict(list), [], [], []
        self.counts = []
        with run_of(opened, self.plan, SECRET) as run, ExitStack() as stack:
            for name in "key_totals", "people_above", "totals", "histogram", "clipping_loss":
                setattr(run, name, self.noting(name, getattr(run, name)))
            for module, name, stand_in in [
                (noises, "discrete_laplace", self.draw),
                (noises, "discrete_gaussian", self.draw),
                (people_count, "add", self.count),
                (auto_limits, "choose", self.choose),
                (picks, "choose", self.choose),
                (picks, "pick_quantiles", self.pick_quantiles),
                (picks, "pick_extremes", self.pick_extremes),
                (steps, "choose_keys", self.choose_keys),
            ]:
                stack.enter_context(patch.object(module, name, stand_in))
            self.settled = steps.take_steps(run).plan

    def noting(self, name, ask):
        def noted(*arguments):
            self.asked[name].append((arguments, answer := ask(*arguments)))
            return answer

        return noted

    def draw(self, scale, count):
        self.scales.append(scale)
        return np.zeros(count, dtype=int)

    def count(self, exact, noise):
        """Few people or many, which sets the shares of the later steps."""
        self.counts += list(exact)
        return [reference.FULL * 30 ** (self.rung % 4)]

    def choose(self, losses, step, handicaps=0):
        self.choices.append((losses.astype(object), step))
        return np.full(len(losses), min(self.rung, losses.shape[1] - 1))

    def pick_quantiles(self, rows, ticks, target, rate, spare):
        return self.pick_extremes(rows, ticks, target, rate, spare.size)

    def pick_extremes(self, rows, ticks, largest, rate, groups):
        masses = np.zeros(groups, dtype=object)
        np.add.at(masses, rows.group_ids, rows.masses.astype(object))
        self.quantiles.append((masses, rate))
        return np.zeros((3, groups), dtype=int)

    def choose_keys(self, plan, candidates, totals):
        private_keys.choose_keys(plan, candidates, totals)
        lists = [CHOSEN[group.expr.value] for group in plan.query.private_groups]
        return pa.table(
            dict(zip(candidates.column_names, (each[:2] for each in lists), strict=True))
        )

    def key_weights(self):
        for _, (keys, totals) in self.asked["key_totals"]:
            yield dict(
                zip(
                    (tuple(key.values()) for key in keys.to_pylist()), map(int, totals), strict=True
                )
            )


@settings(max_examples=120)
@given(cases(), crowds, extra_rows([1, 2, 3, 8, None]))
def test_the_reference_gives_exactly_what_each_step_is_given(case, rows, extra):
    assert_as_the_reference(Watched(case, rows, extra))


def assert_as_the_reference(seen):
    plan, people = seen.settled, list(reference.members(seen.plan, seen.rows, seen.others, SECRET))
    for found in seen.key_weights():
        assert found == reference.key_totals(people)
    for (at, bounds), found in seen.asked["people_above"]:
        each = reference.contributions(plan, at, people)
        assert list(found) == [sum(p.weight for p in each if p.norm > bound) for bound in bounds]
    ((_, totals),) = seen.asked["totals"]
    as_lists = [{name: list(each.ravel()) for name, each in measure.items()} for measure in totals]
    assert as_lists == reference.totals(plan, people=people)
    for (at,), histogram in seen.asked["histogram"]:
        triples = zip(histogram.group_ids, histogram.candidates, histogram.masses, strict=True)
        assert {(c, v): mass for c, v, mass in triples if mass} == reference.histogram(
            plan, at, people
        )
    for (at, cause, most), found in seen.asked["clipping_loss"]:
        assert found == sum(
            p.clipping_loss(cause, most) for p in reference.contributions(plan, at, people)
        )


def losses(before, after):
    """The shifts under added noise with their scales, and the ranges of the choices' log odds."""
    shifts = [
        [now.get(key, 0) - was.get(key, 0) for key in was | now]
        for was, now in zip(before.key_weights(), after.key_weights(), strict=True)
    ]
    shifts += [[now - was] for was, now in zip(before.counts, after.counts, strict=True)]
    totals = before.asked["totals"][0][1], after.asked["totals"][0][1], after.settled.scales
    for was, now, scale in zip(*totals, strict=True):
        shifts += [list((now[name].astype(object) - was[name]).ravel()) for name in was if scale]
    pairs = zip(before.asked["clipping_loss"], after.asked["clipping_loss"], strict=True)
    shifts += [[now - was] for (_, was), (_, now) in pairs]
    ranges = []
    for (was, step), (now, _) in zip(before.choices, after.choices, strict=True):
        ranges += [Fraction(7, 10) * (max(row) - min(row)) / step for row in now - was]
    for (was, rate), (now, _) in zip(before.quantiles, after.quantiles, strict=True):
        ranges += [rate * mass for mass in now - was]
    assert before.scales == after.scales
    return list(zip(shifts, after.scales, strict=True)), ranges


@settings(max_examples=120)
@given(cases(), person_rows(1), person_rows(99), extra_rows([1]), extra_rows([99]))
def test_one_more_person_loses_no_more_over_all_steps_than_their_tier_pays(
    case, rows, added, extra, added_extra
):
    added = added[:1] if case[0]["one_row_per_person"] else added
    before, after = Watched(case, rows, extra), Watched(case, added + rows, extra + added_extra)
    plan, tier = after.plan, "everyone"
    if plan.tiered:
        tier = reference.tier_of([row["consent"] for row in added], plan.policy.budget.limits)
    shifts, ranges = losses(before, after)
    if plan.noise.name == "laplace":
        loss = sum(sum(map(abs, shift)) / scale for shift, scale in shifts) + sum(ranges)
    else:
        loss = sum(Fraction(sum(s * s for s in shift)) / (scale**2 - 9) for shift, scale in shifts)
        loss += sum(each * each for each in ranges) * Fraction(math.pi) / 8
    if loss:
        assert_covers(plan, loss, plan.paid[tier])


@mpmath.workdps(60)
def assert_covers(plan, loss, paid):
    """`loss` is an epsilon under Laplace noise, and mu squared under Gaussian noise."""
    if paid.rho:
        assert loss ** (2 // plan.noise.power) / 2 <= paid.rho
        assert plan.key_delta <= paid.delta
        return
    rate = plan.sample or 1
    epsilon = mpmath.log1p(mpmath.expm1(mpmath.mpmathify(paid.epsilon)) / mpmath.mpmathify(rate))
    if plan.noise.name == "laplace":
        assert mpmath.mpmathify(loss) <= epsilon * (1 + mpmath.mpmathify(10) ** -50)
        return
    mu = mpmath.sqrt(mpmath.mpmathify(loss))
    lower = mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
    assert mpmath.ncdf(mu / 2 - epsilon / mu) - lower <= mpmath.mpmathify(
        paid.delta / rate - plan.key_delta
    )
