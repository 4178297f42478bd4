"""A column's rows from given counts, with no noise drawn."""

import numpy as np
import pytest
from scipy import stats

from reticent._synth.amounts import Amount
from reticent._synth.binning import rough_rows
from reticent._synth.domains import Domain
from reticent._synth.pieces import Pieces

STARTS = np.array([0, 1, 20, 50, 100, 200, 500, 1000, 2000, *range(5000, 100_001, 5000), 100_001])
CLEAR, DEVIATION = 3.7, 30


def beyond(values, code):
    """The rows that are put at or past a code."""
    domain, variances = Domain("x", "integer", 0, 100_000), np.full(STARTS.size, DEVIATION**2.0)
    pieces = Pieces(domain, STARTS, values, variances)
    amount = Amount(pieces, rough_rows(pieces, values.sum(), CLEAR), CLEAR)
    return amount.rows()[amount.starts >= code].sum()


def counts(law):
    return np.append(10_000 * np.diff(law.cdf(STARTS)), 0)


def test_most_of_a_tail_whose_pieces_are_each_below_the_noise_is_kept():
    law = stats.lognorm(1.4, scale=80)
    assert counts(law)[STARTS >= 5000].max() < DEVIATION / 2
    assert beyond(counts(law), 5000) == pytest.approx(10_000 * law.sf(5000), rel=0.5)


@pytest.mark.parametrize(("deviations", "kept"), [(4.5, 0), (6, 6)])
def test_a_far_piece_by_itself_must_be_well_clear_of_the_noise(deviations, kept):
    values = counts(stats.expon(scale=100)) + deviations * DEVIATION * (STARTS == 60_000)
    assert beyond(values, 5000) / DEVIATION == pytest.approx(kept, abs=0.3)
