"""Where a start-up put the model and its cache, and why."""

import re
from collections import Counter

from npast.record import Offload, OffloadSetting

_SIZE = re.compile(r"(\d{1,7}(?:\.\d{1,9})?) ([KMG]i)?B\b", re.ASCII)
_UNITS = ("", "Ki", "Mi", "Gi")


def total_bytes(text: str) -> int:
    """Add up the sizes in a text such as "[15.3 GiB 600 MiB]"."""
    return sum(int(float(n) * 1024 ** _UNITS.index(unit)) for n, unit in _SIZE.findall(text))


class Memory:
    """The sizes are in bytes, and 0 where the log has not given them."""

    def __init__(self) -> None:
        self.set_by: OffloadSetting | None = None
        self.overflows = False  # --fit left parts of the GPU's layers on the CPU.
        self.file = 0
        self.needed = self.free = self.cache = 0  # As the engine estimated them.
        self.projected = 0  # By --fit, for the layers that were asked for.
        self.free_by_gpu: dict[str, int] = {}
        self.buffers: Counter[str] = Counter()  # "cpu" and "gpu" for weights, and "cache".

    def add_weights(self, buffer: str, size: int) -> None:
        # As native/placement.h tells them apart.
        on_cpu = buffer.startswith(("CPU", "AMX")) or "_Host" in buffer
        self.buffers["cpu" if on_cpu else "gpu"] += size

    def offload(self, gpu_layers: int | None, n_layers: int | None) -> Offload | None:
        cpu, gpu, cache = (self.buffers[kind] for kind in ("cpu", "gpu", "cache"))
        # With every layer on the GPU, a buffer's size does not tell experts from embeddings.
        divided = gpu_layers and (gpu_layers < (n_layers or 0) or self.overflows)
        # A build without a GPU can say that it offloaded layers.
        if not divided or (cpu and not gpu):
            return None
        if self.file > gpu > 0:  # A mapped buffer also spans what lies between its tensors.
            cpu = min(cpu, self.file - gpu)
        return Offload(
            set_by=self.set_by,
            cpu_bytes=cpu or None,
            gpu_bytes=gpu or None,
            cache_bytes=cache or self.cache or None,
            needed_bytes=self.needed or (cpu + gpu + cache if cpu else None),
            free_bytes=self.free or sum(self.free_by_gpu.values()) or None,
        )
