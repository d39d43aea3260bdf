"""Find out which devices hold a model's layers, by way of placement.h."""

import ctypes
import importlib.util
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from npast.native import gpu
from npast.record import Offload, OffloadSetting, Runtime

_Find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


class Placement(NamedTuple):
    """The fields of `npast_placement`, in order. -1 means unknown."""

    gpu_layers: int = -1
    rpc_layers: int = -1
    model_devices: int = -1
    gpu_devices: int = -1
    gpu_build: int = -1
    cpu_mib: int = -1
    gpu_mib: int = -1
    free_mib: int = -1


def placed(
    runtime: Runtime, placement: Placement, asked: Sequence[OffloadSetting] | None = None
) -> Runtime:
    """Return a copy of `runtime` that says where the model runs, and which GPUs there are.

    `asked` has the settings that the engine was given, if those are known.
    """
    layers, remote, allowed, found, build = (None if n < 0 else n for n in placement[:5])
    return replace(
        runtime,
        gpus=gpu.names(),
        gpu_layers=0 if layers is None and found == 0 else layers,
        rpc_layers=remote or None,
        offload=runtime.offload if layers is None else _offload(runtime, placement, asked),
        gpu_devices=found,
        gpus_excluded=True if found and allowed == 0 else None,
        gpu_build=None if build is None else bool(build),
    )


def _offload(
    runtime: Runtime, placement: Placement, asked: Sequence[OffloadSetting] | None
) -> Offload | None:
    cpu, gpu, left = (None if mib < 0 else mib << 20 for mib in placement[5:])
    whole_layers = placement.gpu_layers + placement.rpc_layers < (runtime.n_layers or 0)
    if not (placement.gpu_layers and (whole_layers or cpu)):
        return None
    # Unless a setting says otherwise, only --fit keeps anything from the GPU.
    causes = [setting for setting in asked or () if (setting == "--n-gpu-layers") == whole_layers]
    return Offload(
        set_by=causes[0] if causes else None if asked is None else "--fit",
        cpu_bytes=cpu or None,
        gpu_bytes=gpu or None,
        needed_bytes=cpu + gpu if cpu and gpu else None,
        free_bytes=gpu + left if gpu and left is not None else None,
    )


def ask(libllama: ctypes.CDLL, model: int | None = None) -> Placement:
    """Ask an engine in this process. All is unknown if npast was built without a C compiler."""
    spec = importlib.util.find_spec("npast.native._placement")
    if spec is None or spec.origin is None:
        return Placement()

    def find(symbol: bytes) -> int | None:
        function = getattr(libllama, symbol.decode(), None)
        return None if function is None else ctypes.cast(function, ctypes.c_void_p).value

    numbers = (ctypes.c_int32 * len(Placement._fields))(*Placement())
    ctypes.CDLL(spec.origin).npast_place_model(ctypes.c_void_p(model), _Find(find), numbers)
    return Placement(*numbers)
