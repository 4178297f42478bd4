"""Faults planted in the real code, each of which the quick audit must catch.

Where the statistics must catch a fault, its bound clears the claim by 7 or more of its standard
deviations over seeds, so another seed misses with chance below 1e-6.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from reticent._accounting import Cost
from reticent._audit import suite
from reticent._tables.engines import bounding, debits, distinct, keys, rows
from reticent._tables.engines.duckdb import bounding as partition_bounding
from reticent._tables.engines.duckdb.people import PartitionedPeople
from reticent._tables.engines.sql_tree import call
from reticent._tables.measure import (
    auto_limits,
    extremes,
    people_count,
    picks,
    private_keys,
    quantiles,
    shared_limits,
    steps,
)
from reticent._tables.plan import charges, noises, planning
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent.learn import _clipping, _examples, _sampling, _trainer
from reticent.local import _categorical, _sketches
from reticent.mechanisms import _additive
from reticent.peers import _calibration, _descent, _masks, _records, _totals

DRAWS, REPLAY = "epsilon is at least", "the replay with"
DIFFERS = "the result differs"
FAULTS = []


def fault(owner, name, check, *evidence):
    """The decorated function replaces `owner.name`, and is given the real one first."""

    def register(stand_in):
        FAULTS.append(pytest.param(owner, name, stand_in, check, evidence, id=stand_in.__name__))

    return register


@fault(noises, "discrete_laplace", "tables/count", DRAWS)
def noise_halved(real, scale, count):
    return real(scale / 2, count)


@fault(_additive, "discrete_sigma", "mechanisms/gaussian-floats", DRAWS, REPLAY)
def gaussian_scale_halved(real, square, mu):
    return real(square, mu) / 2


@fault(_additive, "_shifted_on_grid", "mechanisms/laplace-floats", "lowest set bit")
def noise_added_in_floats(real, values, noise, step):
    return values + noise * float(step) * (1 + 1e-9)


@fault(noises.Laplace, "draw", "tables/join", "share one draw")
def one_draw_for_all_groups(real, noise, scale, count):
    return np.resize(real(noise, scale, 1), count)


@fault(rows, "_on_grid", "tables/sum-single-rows", DRAWS, REPLAY)
def no_clamp(real, value, grid):
    return real(value, replace(grid, high=1e3))


@fault(rows, "_on_grid", "tables/weighted-count", DRAWS, REPLAY)
def survey_weight_not_clamped(real, value, grid):
    return real(value, replace(grid, high=1e3))


@fault(partition_bounding, "row_mass", "tables/weighted-median", REPLAY)
def survey_weight_left_out_of_a_rank(real, factor, mass):
    """The limit is on weight, so light rows would count for more than it allows."""
    return real(factor)


@fault(Plan, "sensitivity", "tables/distinct", "a heavier person's values")
def value_moves_between_layers_for_free(real, plan, at):
    return plan.bounds[at]


@fault(distinct, "call", "tables/distinct", "everyone's values")
def value_counts_for_its_most_scaled_holder(real, function, factor):
    return real("min", factor)


@fault(partition_bounding, "factors", "tables/count-over-limit", DRAWS, REPLAY)
def no_scaling(real, weights, *arguments):
    return weights


@fault(bounding, "_factor", "tables/every-step-sql", REPLAY)
def no_scaling_in_sql(real, *arguments):
    return bounding.WEIGHT


@fault(partition_bounding, "_split", "tables/count", REPLAY)
def layers_of_opposite_signs(real, weights, factors, multiples):
    """They still add up to the scaled totals."""
    return real(weights, factors, multiples)[0], 2 * factors


@fault(bounding, "_split", "tables/median-tiers-sql", REPLAY)
def layers_of_opposite_signs_in_sql(real, *arguments):
    layer, upper = real(*arguments)
    return layer, upper * 4


@fault(steps, "choose_keys", "tables/keys", DRAWS, "drew noise 0 times")
def keys_taken_from_the_rows(real, plan, candidates, totals):
    return candidates


@fault(keys, "key_shares", "tables/every-step-gaussian", REPLAY)
def full_weight_given_to_every_key(real, cap):
    return [FULL_WEIGHT] * cap


@fault(keys, "key_shares", "tables/every-step-gaussian-sql", REPLAY)
def full_weight_given_to_every_key_in_sql(real, cap):
    return [FULL_WEIGHT] * cap


@fault(partition_bounding, "row_mass", "tables/median", REPLAY)
def rows_unscaled_in_a_histogram(real, factors, weighted):
    return real(np.full_like(factors, FULL_WEIGHT), weighted)


@fault(private_keys, "key_threshold", "tables/keys", DRAWS, REPLAY)
def threshold_one_person_too_low(real, plan):
    return real(plan) - FULL_WEIGHT


@fault(private_keys, "add", "tables/keys", DRAWS)
def threshold_applied_without_noise(real, totals, noise):
    return totals


@fault(partition_bounding, "rows_stand_alone", "tables/count-gaussian", REPLAY)
def l2_norm_taken_over_rows_and_not_groups(real, plan):
    return True


@fault(partition_bounding, "factors", "tables/affine", REPLAY)
def weight_rounded_up(real, weights, *arguments):
    """By four parts in a billion."""
    return real(np.minimum((weights // 4 + 1) * 4, FULL_WEIGHT), *arguments)


@fault(planning, "charged", "tables/affine", DRAWS, REPLAY)
def tier_undercharged(real, plans, offers):
    plans = real(plans, offers)
    return [replace(p, paid=p.paid | {"public": p.paid["strict"]}) for p in plans]


@fault(noises.Gaussian, "charge", "tables/count-zcdp", "loses rho")
def rho_undercharged(real, noise, loss, offer):
    return real(noise, loss * Fraction(99, 100), offer)


@fault(partition_bounding, "_lowest", "tables/threshold", "names two tiers")
def highest_tier_of_a_persons_rows(real, owners, tiers, count):
    return -real(owners, -tiers, count)


@fault(bounding, "_lowest", "tables/median-tiers-sql", "names two tiers")
def highest_tier_in_sql(real, tier):
    return call("max", tier)


@fault(bounding, "_weight", "tables/median-tiers-sql", REPLAY)
def weight_rounded_up_in_sql(real, *arguments):
    return call("least", (real(*arguments) // 4 + 1) * 4, FULL_WEIGHT)


@fault(PartitionedPeople, "clipping_loss", "tables/checked", REPLAY)
def loss_to_the_limits_not_capped(real, people, at, cause, most):
    return real(people, at, cause, 2**62)


@fault(charges, "amplified", "tables/count-sampled", DRAWS)
def sample_credited_twice(real, cost, rate):
    return real(real(cost, rate), rate / 2)


@fault(auto_limits, "step_for", "tables/limits", REPLAY)
def limits_chosen_too_sharply(real, rate):
    return real(rate * 2)


@fault(people_count, "_count", "tables/limits", REPLAY)
def people_counted_with_twice_their_share(real, plan, weight, share):
    return real(plan, weight, 2 * share)


@fault(shared_limits, "choose_limits", "tables/shared-limits", REPLAY)
def shared_limits_chosen_for_free(real, *arguments):
    chosen = real(*arguments)
    return replace(chosen, shares=chosen.shares_with_limits(Fraction(0)))


@fault(steps, "choose_limits", "tables/limits", "depends on the data")
def limit_read_from_the_data(real, plan, people_above):
    ladder = auto_limits.candidates(plan, 0)
    return replace(plan, bounds=(ladder[np.count_nonzero(people_above(0, ladder))],))


@fault(picks, "_rate", "tables/median", REPLAY)
def quantile_picked_too_sharply(real, plan, at):
    return real(plan, at) * Fraction(101, 100)


@fault(picks, "_rate", "tables/extremes", REPLAY)
def extreme_picked_too_sharply(real, plan, at):
    return real(plan, at) * Fraction(101, 100)


@fault(quantiles, "step_for", "tables/quantile", DRAWS)
def quantile_sampler_too_sharp(real, rate):
    return real(rate * 4)


@fault(extremes, "step_for", "tables/max", DRAWS)
def extreme_sampler_too_sharp(real, rate):
    return real(rate * 5)


@fault(steps, "add_noise", "tables/batch", DIFFERS)
def empty_groups_left_at_zero(real, plan, totals):
    pairs = zip(real(plan, totals), totals, strict=True)
    return [{name: noisy[name] * (exact[name] != 0) for name in exact} for noisy, exact in pairs]


@fault(debits, "_parts", "tables/individual", REPLAY)
def balance_debited_by_half(real, cost):
    return real(cost if cost.epsilon == 1 else Cost(cost.epsilon / 2))


@fault(debits, "_parts", "tables/individual-zcdp", "loses rho")
def rho_never_debited(real, cost):
    return real(replace(cost, rho=0))


@fault(_categorical, "random_bytes", "local/oue", DRAWS)
def true_bits_never_flipped(real, count):
    return b"\xff" * count


@fault(_sketches, "flip_chance", "local/cms", DRAWS)
def whole_epsilon_for_each_of_two_bits(real, epsilon):
    return real(2 * epsilon)


@fault(_sketches._Sketch, "_place", "local/hcms", "changes the field 'row'")
def row_chosen_by_the_value(real, sketch, values):
    chosen, columns = real(sketch, values)
    return np.where(np.array(values.tolist()) == "b", 0, chosen), columns


@fault(_descent.Descent, "scale", "peers/minimize", DRAWS, REPLAY)
def peers_schedule_shifted(real, method, round, tier):
    return real(method, min(round + 1, method.rounds), tier)


@fault(_records, "within_l2", "peers/fit", REPLAY)
def person_not_clipped_at_a_site(real, vectors, bound):
    return vectors


@fault(_totals, "_rounded", "peers/newton", REPLAY)
def newtons_bounds_doubled(real, vectors, bounds):
    return real(vectors, 2 * bounds)


@fault(_totals, "group_totals", "peers/describe", REPLAY)
def every_row_of_a_person_counted_in_full(real, records, *rest):
    records.rows_each = np.ones(len(records.rows_each))
    return real(records, *rest)


@fault(_masks.Masks, "pair", "peers/colluding", DRAWS)
def masks_shared_with_neighbours_alone(real, masks, other, round, width):
    return real(masks, other, round, width) * np.uint64((masks._me - other) % 7 in (1, 6))


@fault(_masks.Masks, "pair", "peers/colluding", DRAWS)
def one_mask_for_every_round(real, masks, other, round, width):
    return real(masks, other, 1, width)


@fault(_calibration.Calibration, "draw", "peers/colluding", REPLAY)
def colluders_noise_relied_on(real, calibration, sites, width):
    sigmas = calibration.sigmas
    calibration.sigmas = [sigma * Fraction(2, 3) for sigma in sigmas]  # near the root of 3 / 7
    noise, calibration.sigmas = real(calibration, sites, width), sigmas
    return noise


@fault(_trainer.Trainer, "step", "learn/full-batch", DIFFERS)
def divisor_from_the_true_size(real, trainer):
    trainer.optimizer.param_groups[0]["lr"] = 8 / trainer._examples.count
    real(trainer)


@fault(_clipping, "_add_clipped", "learn/full-batch", REPLAY)
def each_tensor_clipped_by_itself(real, totals, people, clips):
    for name, factor in people.items():
        real(totals, {name: factor}, clips)


@fault(_examples.Examples, "groups", "learn/any-length", REPLAY)
def padded_to_the_longest_of_the_batch(real, examples, *arguments):
    import torch

    groups = real(examples, *arguments)
    longest = max(group.parts[0].shape[1] for group in groups)
    for parts in (group.parts for group in groups):
        parts[0] = torch.nn.functional.pad(parts[0], (0, longest - parts[0].shape[1]))
    return groups


@fault(_sampling, "_poisson", "learn/sampled", DRAWS)
def everyone_in_every_batch(real, count, rate):
    return np.arange(count)


@pytest.mark.parametrize(("owner", "name", "stand_in", "check", "evidence"), FAULTS)
def test_the_fault_is_caught(monkeypatch, seeded, owner, name, stand_in, check, evidence):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: stand_in(real, *arguments))
    (chosen,) = (each for each in suite.CHECKS if each.name == check)
    found = suite.run(chosen, suite.QUICK_TRIALS)
    assert [row["problem"] for row in found if row["verdict"] == "failed"] == []
    problems = " ".join(row["problem"] for row in found if row["verdict"] == "violated")
    assert [words for words in evidence if words not in problems] == [], found
