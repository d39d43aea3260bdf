"""The model as another CPU might compute it, to expose tests that rest on a close choice."""

import shutil
from pathlib import Path

import gguf
import numpy as np


def jittered(model, folder, seed):
    """A copy with noise in its norms, just enough to change how the engine rounds activations."""
    copy, chance = Path(shutil.copy(model, folder)), np.random.default_rng(seed)
    reader = gguf.GGUFReader(copy, "r+")
    for tensor in reader.tensors:
        if tensor.name.endswith("norm.weight"):
            tensor.data[:] *= chance.normal(1, 1e-4, tensor.data.shape)
    reader.data.flush()
    return copy
