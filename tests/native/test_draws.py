"""The watch on the samplers, against NumPy, with a made-up stage that sets new logits."""

import ctypes
from importlib.util import find_spec

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npast.protocol.token_layout import DRAW_BYTES, read_token, write_row
from npast.record import Piece

CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
SCORED = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])


def watched(ids, before, after):
    row = np.zeros(len(ids), SCORED)
    row["id"], row["logit"], row["p"] = ids, before, 1
    candidates = (ctypes.c_int64 * 4)(row.ctypes.data, len(row), 0)
    apply = CALL(lambda *_: np.copyto(row["logit"], after))
    stages = (ctypes.c_char_p * 4)(b"its sampler", b"penalties")
    draw = ctypes.create_string_buffer(DRAW_BYTES)
    parts = apply, None, None, stages, draw
    context = (ctypes.c_void_p * 5)(*(ctypes.cast(part, ctypes.c_void_p) for part in parts))
    library = ctypes.CDLL(find_spec("npast.native._draw").origin)
    interface = (CALL * 3).in_dll(library, "npast_watcher_interface")
    interface[2]((ctypes.c_void_p * 2)(None, ctypes.addressof(context)), candidates)
    id = int(ids[0])
    return read_token({id: Piece(id=id)}, id, 0, 0, 0, write_row(1, 1, 0, []) + draw.raw)


@given(
    size=st.sampled_from([1, 15, 16, 17, 40, 2047, 2049, 49_152, 151_936]),
    spread=st.sampled_from([0, 0.1, 3]),
    ruled_out=st.sampled_from([0, 0.5, 0.99]),
    shuffled=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_counts_and_the_favourites_rank_match_numpy(size, spread, ruled_out, shuffled, seed):
    random = np.random.default_rng(seed)
    ids = random.permutation(size) if shuffled else np.arange(size)
    # With ties, and below every id and probability, which lie between the logits.
    before = (random.standard_normal(size) * spread - 50).round(1).astype(np.float32)
    after = before - (random.random(size) * spread).round(1).astype(np.float32)
    after[1:][random.random(size - 1) < ruled_out] = -np.inf
    left, favourite = np.isfinite(after).sum(), after[before.argmax()]
    rank = 1 + (after > favourite).sum() if np.isfinite(favourite) else None

    token = watched(ids, before, after)
    assert token.candidates == left
    assert token.stages == ({"penalties": left} if left < size else None)
    displaced = (None, None) if rank == 1 else ("penalties", rank)
    assert (token.displaced_by, token.displaced_to) == displaced
