"""Measure a row of logits in place: in C if the package was built with it, else with NumPy."""

import ctypes
import importlib.util
from collections.abc import Callable

import numpy as np

from npast.protocol.token_layout import NOT_FINITE, ROW_BYTES, row_size, write_row

# Takes the row's address and the chosen id, and gives the bytes that `read_token` reads.
Meter = Callable[[int, int], bytes]


def meter(n_vocab: int, top_k: int) -> Meter:
    """Return a function that measures rows of one size. Only one thread may call it at a time."""
    spec = importlib.util.find_spec("npast.native._row")
    if spec is None or spec.origin is None:
        return numpy_meter(n_vocab, top_k)
    # PyDLL keeps the GIL: winning it back could take far longer than the call.
    measure_row = ctypes.PyDLL(spec.origin).npast_measure_row
    measure_row.argtypes = [ctypes.c_void_p, *[ctypes.c_int] * 3, ctypes.c_char_p]
    measure_row.restype = None
    row = ctypes.create_string_buffer(ROW_BYTES)
    view = memoryview(row)

    def measure(address: int, chosen: int) -> bytes:
        measure_row(address, n_vocab, chosen, top_k, row)
        return view[: row_size(view)].tobytes()

    return measure


def numpy_meter(n_vocab: int, top_k: int) -> Meter:
    row_type = ctypes.c_float * n_vocab
    count = min(top_k, n_vocab)

    def measure(address: int, chosen: int) -> bytes:
        logits = np.ctypeslib.as_array(row_type.from_address(address))
        peak = logits.max()
        if not np.isfinite(peak):
            return NOT_FINITE
        with np.errstate(over="ignore", under="ignore"):
            below = np.maximum(logits - peak, np.float32(-200))
            weights = np.exp(below)
            total = float(weights.sum())
            entropy = float(np.log(total)) - float((weights * below).sum()) / total
        floor = np.partition(logits, -count)[-count] if count else np.inf
        ids = np.flatnonzero((logits >= floor) & (logits > -np.inf))
        ids = ids[np.argsort(-logits[ids], kind="stable")][:count]
        top = [(id, float(weights[id]) / total) for id in ids.tolist()]
        rank = int(np.count_nonzero(logits > logits[chosen])) + 1
        return write_row(rank, float(weights[chosen]) / total, entropy, top)

    return measure
