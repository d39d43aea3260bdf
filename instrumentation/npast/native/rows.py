"""Measure a row of logits in place: in C if the package was built with it, else with NumPy."""

import ctypes
import importlib.util
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# The chosen token's rank and probability, the entropy, and the top k as id, prob, id, prob, ...
Measures = tuple[int, float, float, Sequence[Any]]
# Takes the row's address and the chosen id. Gives `None` for a row that is not finite.
Meter = Callable[[int, int], Measures | None]

_ROW_SIZE = struct.calcsize("iiiff" + "if" * 100)  # npast_row, in row.h


def meter(n_vocab: int, top_k: int) -> Meter:
    """A function that measures rows of one size, for one thread at a time."""
    spec = importlib.util.find_spec("npast.native._row")
    if spec is None or spec.origin is None:
        return numpy_meter(n_vocab, top_k)
    # PyDLL keeps the GIL: winning it back could take far longer than the call.
    measure_row = ctypes.PyDLL(spec.origin).npast_measure_row
    measure_row.argtypes = [ctypes.c_void_p, *[ctypes.c_int] * 3, ctypes.c_char_p]
    measure_row.restype = None
    row = ctypes.create_string_buffer(_ROW_SIZE)
    unpack = struct.Struct("iiiff" + "if" * top_k).unpack_from

    def measure(address: int, chosen: int) -> Measures | None:
        measure_row(address, n_vocab, chosen, top_k, row)
        values = unpack(row)
        if not values[0]:
            return None
        return values[2], values[3], values[4], values[5 : 5 + 2 * values[1]]

    return measure


def numpy_meter(n_vocab: int, top_k: int) -> Meter:
    row_type = ctypes.c_float * n_vocab
    count = min(top_k, n_vocab)

    def measure(address: int, chosen: int) -> Measures | None:
        logits = np.ctypeslib.as_array(row_type.from_address(address))
        peak = logits.max()
        if not np.isfinite(peak):
            return None
        with np.errstate(over="ignore", under="ignore"):
            below = np.maximum(logits - peak, np.float32(-200))
            weights = np.exp(below)
            total = float(weights.sum())
            entropy = float(np.log(total)) - float((weights * below).sum()) / total
        floor = np.partition(logits, -count)[-count] if count else np.inf
        ids = np.flatnonzero((logits >= floor) & (logits > -np.inf))
        ids = ids[np.argsort(-logits[ids], kind="stable")][:count]
        top = [value for i in ids.tolist() for value in (i, float(weights[i]) / total)]
        rank = int(np.count_nonzero(logits > logits[chosen])) + 1
        return rank, float(weights[chosen]) / total, entropy, top

    return measure
