"""The C kernel and its NumPy twin, against plain double-precision arithmetic."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.native.rows import meter, numpy_meter
from npast.protocol.frames import Vocabulary
from npast.protocol.token_layout import read_token

both = pytest.mark.parametrize("make", [meter, numpy_meter])


def measured(make, row, top_k, chosen):
    data = make(len(row), top_k)(row.ctypes.data, chosen)
    return read_token(Vocabulary(), chosen, 0, 0, 0, data)


def test_the_kernel_was_built():
    assert find_spec("npast.native._row")


@both
@given(
    size=st.sampled_from([1, 3, 31, 32, 33, 2049, 49_152, 151_936]),
    spread=st.sampled_from([0, 0.1, 3, 60]),
    top_k=st.sampled_from([0, 1, 5, 32, 33, 100]),
    masked=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_measures_match_double_precision(make, size, spread, top_k, masked, seed):
    random = np.random.default_rng(seed)
    row = (random.standard_normal(size) * spread).round(2).astype(np.float32)  # With ties.
    chosen = int(random.integers(size))
    if masked:
        row[(random.random(size) < 0.9) & (np.arange(size) != chosen)] = -np.inf
    probs = np.exp(row.astype(float) - row.max())
    probs /= probs.sum()
    ids = np.argsort(-row, kind="stable")[: min(top_k, np.isfinite(row).sum())]

    token = measured(make, row, top_k, chosen)
    rank, prob, entropy, top = token.rank, token.prob, token.entropy, token.top
    assert rank == 1 + (row > row[chosen]).sum()
    assert prob == pytest.approx(probs[chosen], rel=5e-5, abs=1e-30)
    assert entropy == pytest.approx(-(probs[probs > 0] * np.log(probs[probs > 0])).sum(), abs=2e-4)
    assert [other.id for other in top] == ids.tolist()
    assert [other.prob for other in top] == pytest.approx(probs[ids].tolist(), rel=5e-5, abs=1e-30)


@both
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 700, 1000])
def test_a_row_that_is_not_finite_has_no_measures(make, value, place):
    row = np.linspace(5, -5, 1001, dtype=np.float32)
    row[place] = value
    token = measured(make, row, 5, 3)
    assert (token.non_finite, token.prob, token.top) == (True, None, ())


@both
@pytest.mark.parametrize("size", [5, 64, 1001])
def test_a_row_with_every_token_masked_has_no_measures(make, size):
    row = np.full(size, -np.inf, np.float32)
    token = measured(make, row, 5, 3)
    assert (token.non_finite, token.prob, token.top) == (True, None, ())


@both
def test_the_largest_floats_are_finite_logits(make):
    row = np.full(100, np.finfo(np.float32).min)
    row[[40, 72]] = np.finfo(np.float32).max
    token = measured(make, row, 3, 72)
    assert (token.rank, token.prob, token.entropy) == pytest.approx((1, 0.5, np.log(2)))
    assert [other.id for other in token.top] == [40, 72, 0]
    assert [other.prob for other in token.top] == pytest.approx([0.5, 0.5, 0])
