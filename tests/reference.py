"""The totals of a plan in plain Python, a row and a person at a time, sharing no engine code."""

import hashlib
import itertools
import math
import operator
import re
from collections import defaultdict
from fractions import Fraction

FULL = 2**30
INFINITIES = {math.inf, -math.inf}
COMPARISONS = {
    "=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "/": lambda x, y: x / y if y else x * math.copysign(math.inf, y),
    "%": lambda x, y: math.fmod(x, y) if y and not math.isinf(x) else math.nan,
    "remainder": lambda x, y: math.fmod(x, y) if y else None,
    "not": operator.not_, "neg": operator.neg, "abs": abs,
    "floor": lambda x: math.copysign(math.floor(x), x) if math.isfinite(x) else x,
    "ceil": lambda x: math.copysign(math.ceil(x), x) if math.isfinite(x) else x,
    "year": lambda d: d.year, "month": lambda d: d.month, "day": lambda d: d.day,
    "quarter": lambda d: (d.month + 2) // 3, "isodow": lambda d: d.isoweekday(),
    "dayofweek": lambda d: d.isoweekday() % 7,
    "like": lambda text, pattern, _: bool(
        re.fullmatch("".join({"%": ".*", "_": "."}.get(c, re.escape(c)) for c in pattern), text)
    ),
}  # fmt: skip


def rank(value):
    """NaN equals itself, and is above every other number."""
    return (True, 0) if value != value else (False, value)


def clamp(value, low, high):
    return min(max(value, low, key=rank), high, key=rank)


def evaluate(expr, row):
    if expr.op == "literal":
        return expr.value
    if expr.op == "column":
        value = row[expr.value]
        return None if value != value else value
    args = [evaluate(arg, row) for arg in expr.args]
    known = [arg for arg in args if arg is not None]
    match expr.op:
        case "is_null":
            return args[0] is None
        case "and":
            return False if False in known else None if None in args else True
        case "or":
            return True if True in known else None if None in args else False
        case "in":
            found = args[0] is not None and rank(args[0]) in map(rank, known[1:])
            return found or (None if None in args else False)
        case "date_trunc" if args[1]:
            months = {"month": 1, "quarter": 3, "year": 12}[args[0]]
            return args[1].replace(month=(args[1].month - 1) // months * months + 1, day=1)
        case "coalesce":
            return known[0] if known else None
        case "least" | "greatest":
            return (min if expr.op == "least" else max)(known, key=rank, default=None)
        case "case":
            return next((args[i + 1] for i in range(0, len(args) - 1, 2) if args[i]), args[-1])
    if None in args:
        return None
    if expr.op in COMPARISONS:
        return COMPARISONS[expr.op](*map(rank, args))
    return OPERATORS[expr.op](*args)


def tier_of(cells, limits):
    """The name of a person's tier, or None if they are left out."""
    order = sorted(limits, key=lambda name: (limits[name].epsilon, name))
    coded = any(name.isdigit() and int(name) != limits[name].epsilon for name in limits)
    names = [name for name in limits if coded or not name.isdigit()]
    ranks = []
    for cell in cells:
        if str(cell).strip() in names:
            ranks.append(order.index(cell.strip()))
            continue
        try:
            ranks.append(
                max(
                    at
                    for at, n in enumerate(order)
                    if not coded and float(limits[n].epsilon) <= float(cell)
                )
            )
        except (TypeError, ValueError):
            return None
    return order[min(ranks)]


def on_grid(value, grid):
    clamped = clamp(value, grid.low, grid.high)
    return math.floor((clamped - grid.origin) * grid.fineness + 0.5)


def weighed(measure, row, amount):
    """Times the row's survey weight, if the measure has one. NULL counts for nothing."""
    if measure.weight is None:
        return amount
    weight = evaluate(measure.weight.expr, row)
    part = Fraction(0 if weight is None else on_grid(weight, measure.weight.grid), FULL)
    return math.floor(amount * part + Fraction(1, 2))


def value_of(measure, row):
    value = evaluate(measure.expr, row)
    keys = measure.candidates.keys if measure.candidates else measure.keys
    return None if keys and value not in keys else value


def amounts(measure, cell_rows):
    full = measure.grid.unit if measure.grid else FULL
    present = [(v, row) for row in cell_rows if (v := value_of(measure, row)) is not None]
    grid = [
        (weighed(measure, row, on_grid(v, measure.grid)), mass)
        for v, row in present
        if measure.grid and (mass := weighed(measure, row, full))
    ]
    masses = sum(weighed(measure, row, full) for _, row in present)
    return {
        "people": max((weighed(measure, row, full) for _, row in present), default=0),
        "distinct": full * len({rank(v) for v, _ in present}),
        "sum": sum(v for v, _ in grid),
        "above": sum(v for v, _ in grid),
        "below": sum(m - v for v, m in grid),
        "square": sum(v * v // m for v, m in grid),
        "cross": sum(2 * (v - v * v // m) for v, m in grid),
        "complement": sum((m - v) ** 2 // m for v, m in grid),
        "present": masses,
        "missing": sum(weighed(measure, row, full) for row in cell_rows) - masses,
    }


def rows_of(node, plan, own, person, others):
    """One person's rows of scans, filters and joins, by nested loops."""
    if hasattr(node, "reads"):
        table = plan.policy.table(node.table)
        found = own if table is plan.policy else others[node.table]
        if table is not plan.policy and table.person:
            found = [row for row in found if row[table.person] == person]
        return [
            {
                name: row[read] if read in table.columns else True
                for name, read in node.reads.items()
            }
            for row in found
        ]
    if hasattr(node, "condition"):
        below = rows_of(node.input, plan, own, person, others)
        return [row for row in below if evaluate(node.condition, row)]
    left, right = (rows_of(side, plan, own, person, others) for side in (node.left, node.right))
    blank = [dict.fromkeys(node.right.facts.columns)] * (node.how == "left")
    return [
        row | match
        for row in left
        for match in [each for each in right if all(evaluate(on, row | each) for on in node.on)]
        or blank
    ]


def members(plan, rows, others=None, secret=""):
    """For each person in the sample, their weight and (public cell, private key, row) triples."""
    policy, query = plan.policy, plan.query
    people = defaultdict(list)
    for at, row in enumerate(rows, 1):
        people[at if policy.person is None else row[policy.person]].append(row)
    people.pop(None, None)
    public = [group for group in query.groups if group.keys]
    listed = [[*group.keys, None] if group.has_null else group.keys for group in public]
    cells = {keys: at for at, keys in enumerate(itertools.product(*listed))}
    for person, own in people.items():
        coin = int(hashlib.sha256(f"{secret}{person}".encode()).hexdigest()[:16], 16)
        if plan.sample and coin >= math.floor(plan.sample * 2**64):
            continue
        weight = FULL
        if policy.budget.column:
            tier = tier_of([row[policy.budget.column] for row in own], policy.budget.limits)
            weight = plan.weights.get(tier, 0)
        entering = []
        for row in rows_of(query.source, plan, own, person, others):
            keys = tuple(
                key if (key := evaluate(group.expr, row)) in group.keys else None
                for group in public
            )
            private = tuple(
                None if (key := evaluate(group.expr, row)) != key or key in INFINITIES else key
                for group in query.private_groups
            )
            if evaluate(query.where, row) and keys in cells:
                entering.append((cells[keys], private, row))
        yield weight, entering


def key_totals(people):
    """Assumes that nobody has more keys than the cap."""
    found = defaultdict(int)
    for weight, entering in people:
        held = {private for _, private, _ in entering if set(private) != {None}}
        for key in held:
            found[key] += math.isqrt(FULL**2 // len(held)) * weight // FULL
    return {key: total for key, total in found.items() if total}


class Contribution:
    """What one person adds to one measure. `plan` has its keys and limits settled."""

    def __init__(self, plan, at, weight, entering):
        chosen = [()] if plan.keys is None else [tuple(k.values()) for k in plan.keys.to_pylist()]
        self.measure, self.weight, bound = plan.measures[at], weight, plan.bounds[at]
        places = {key: place for place, key in enumerate(chosen)}
        self.rows = [
            (places.get(private, len(chosen)) * plan.query.public_count + cell, row)
            for cell, private, row in entering
        ]
        # Under Laplace noise, amounts that are never negative are scaled and rounded row by row.
        by_row = plan.noise.power == 1 and not any(
            m.totals in {("people",), ("distinct",)} or (m.totals == ("sum",) and m.grid.low < 0)
            for m in plan.measures
        )
        by_cell = defaultdict(list)
        for number, (cell, row) in enumerate(self.rows):
            by_cell[cell, number if by_row else None].append(row)
        self.vector = [
            (name, cell, amounts(self.measure, cell_rows)[name])
            for (cell, _), cell_rows in by_cell.items()
            for name in self.measure.totals
        ]
        self.norm = sum(abs(value) ** plan.noise.power for _, _, value in self.vector)
        if self.norm <= bound:
            self.factor = weight
        elif plan.noise.power == 1:
            self.factor = weight * bound // self.norm
        else:
            self.factor = weight * math.isqrt(bound) // (math.isqrt(self.norm - 1) + 1)

    def layers(self, value, multiples):
        """The scaled value, as (layer, part) pairs."""
        whole = math.trunc(Fraction(value * self.factor, FULL))
        for layer, (low, high) in enumerate(itertools.pairwise(multiples)):
            if self.factor * high > self.weight or high == multiples[-1]:
                # low x (factor - upper) + high x upper is then the full weight.
                upper = min((self.weight - self.factor * low) // (high - low), self.factor)
                part = math.trunc(Fraction(value * upper, FULL))
                return [(layer, whole - part), (layer + 1, part)]
        return [(0, whole)]

    def values(self):
        found = ((cell, value_of(self.measure, row), row) for cell, row in self.rows)
        return [(cell, value, row) for cell, value, row in found if value is not None]

    def clipping_loss(self, cause, most):
        if cause == "scaling":
            size = sum(abs(value) for _, _, value in self.vector)
            return min(size * (self.weight - self.factor), most * self.weight) // FULL
        grid, over = self.measure.grid, 0
        for _, value, row in self.values():
            beyond = (value - clamp(value, grid.low, grid.high)) * grid.fineness
            beyond = math.floor(clamp(beyond, -4 * grid.unit, 4 * grid.unit))
            over += weighed(self.measure, row, beyond)
        return math.trunc(Fraction(min(max(over, -most), most) * self.weight, FULL))


def contributions(plan, at, people):
    return [Contribution(plan, at, weight, entering) for weight, entering in people]


def totals(plan, rows=None, people=None):
    people, result = list(members(plan, rows)) if people is None else people, []
    for at, measure in enumerate(plan.measures):
        multiples = plan.multiples(at)
        found = {name: [0] * len(multiples) * plan.group_count for name in measure.totals}
        everyone = contributions(plan, at, people)
        added = [(each, *entry) for each in everyone for entry in each.vector]
        if measure.totals == ("distinct",):  # a value counts for its least scaled holder alone
            rising = sorted(everyone, key=lambda each: each.factor)
            holders = {(c, rank(v)): each for each in rising for c, v, _ in each.values()}
            added = [(each, "distinct", cell, FULL) for (cell, _), each in holders.items()]
        for each, name, cell, value in added:
            for layer, part in each.layers(value, multiples):
                found[name][layer * plan.group_count + cell] += part
        result.append(found)
    return result


def histogram(plan, at, people):
    measure, found = plan.measures[at], defaultdict(int)
    grid, keys = measure.candidates.grid, measure.candidates.keys
    for each in contributions(plan, at, people):
        for cell, value, row in each.values():
            mass = each.factor * weighed(measure, row, FULL) // FULL >> 10
            found[cell, on_grid(value, grid) if grid else keys.index(value)] += mass
    return {place: mass for place, mass in found.items() if mass}
