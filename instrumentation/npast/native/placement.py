"""Find out which devices hold a model's layers, by way of placement.h."""

import ctypes
import importlib.util
from typing import NamedTuple

from msgspec.structs import replace

from npast.native import gpu
from npast.record import Runtime

_Find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


class Placement(NamedTuple):
    """The fields of `npast_placement`, in order. -1 means unknown."""

    gpu_layers: int = -1
    rpc_layers: int = -1
    model_devices: int = -1
    gpu_devices: int = -1
    gpu_build: int = -1


def placed(runtime: Runtime, placement: Placement) -> Runtime:
    """Return a copy of `runtime` that says where the model runs, and which GPUs there are."""
    layers, remote, allowed, found, build = (None if n < 0 else n for n in placement)
    return replace(
        runtime,
        gpus=gpu.names(),
        gpu_layers=0 if layers is None and found == 0 else layers,
        rpc_layers=remote or None,
        gpu_devices=found,
        gpus_excluded=True if found and allowed == 0 else None,
        gpu_build=None if build is None else bool(build),
    )


def ask(libllama: ctypes.CDLL, model: int | None = None) -> Placement:
    """Ask an engine in this process. All is unknown if npast was built without a C compiler."""
    spec = importlib.util.find_spec("npast.native._placement")
    if spec is None or spec.origin is None:
        return Placement()

    def find(symbol: bytes) -> int | None:
        function = getattr(libllama, symbol.decode(), None)
        return None if function is None else ctypes.cast(function, ctypes.c_void_p).value

    numbers = (ctypes.c_int32 * len(Placement._fields))()
    ctypes.CDLL(spec.origin).npast_place_model(ctypes.c_void_p(model), _Find(find), numbers)
    return Placement(*numbers)
