"""The C kernel and its NumPy twin, against plain double-precision arithmetic."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npast.native.rows import meter, numpy_meter

both = pytest.mark.parametrize("make", [meter, numpy_meter])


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

    rank, prob, entropy, top = make(size, top_k)(row.ctypes.data, chosen)
    assert rank == 1 + (row > row[chosen]).sum()
    assert prob == pytest.approx(probs[chosen], rel=5e-5, abs=1e-30)
    assert entropy == pytest.approx(-(probs[probs > 0] * np.log(probs[probs > 0])).sum(), abs=2e-4)
    assert list(top[::2]) == ids.tolist()
    assert list(top[1::2]) == pytest.approx(probs[ids].tolist(), rel=5e-5, abs=1e-30)


@both
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 700, 1000])
def test_a_row_that_is_not_finite_has_no_measures(make, value, place):
    row = np.linspace(5, -5, 1001, dtype=np.float32)
    row[place] = value
    assert make(1001, 5)(row.ctypes.data, 3) is None


@both
@pytest.mark.parametrize("size", [5, 64, 1001])
def test_a_row_with_every_token_masked_has_no_measures(make, size):
    row = np.full(size, -np.inf, np.float32)
    assert make(size, 5)(row.ctypes.data, 3) is None


@both
def test_the_largest_floats_are_finite_logits(make):
    row = np.full(100, np.finfo(np.float32).min)
    row[[40, 72]] = np.finfo(np.float32).max
    rank, prob, entropy, top = make(100, 3)(row.ctypes.data, 72)
    assert (rank, prob, entropy) == pytest.approx((1, 0.5, np.log(2)))
    assert list(top) == pytest.approx([40, 0.5, 72, 0.5, 0, 0])
