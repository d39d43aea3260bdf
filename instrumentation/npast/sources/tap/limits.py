"""How much processor time a process may have: its cores, and its cgroup's quota."""

import os
import re
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


class ProcessorLimits:
    def __init__(self, pid: int) -> None:
        self.cores: int | None = None
        self.quota: float | None = None  # In cores.
        self._folder: Path | None = None
        with suppress(OSError):
            self.cores = len(os.sched_getaffinity(pid))
            for folder in _cgroup_folders(Path(f"/proc/{pid}/cgroup").read_text()):
                if (quota := _quota_in(folder)) and quota < (self.quota or quota + 1):
                    self.quota, self._folder = quota, folder

    def throttlings(self) -> int:
        """How often the quota has been used up so far."""
        found = self._folder and re.search(r"nr_throttled (\d+)", _read(self._folder / "cpu.stat"))
        return int(found[1]) if found else 0


def _cgroup_folders(listing: str) -> list[Path]:
    """Its own and those above it, in versions 1 and 2. A container sees its own as the root."""
    folders = []
    for controllers, path in re.findall(r"^\d+:([^:]*):/(.*)$", listing, re.MULTILINE):
        if not controllers or "cpu" in controllers.split(","):
            root = _ROOT / "cpu" if controllers else _ROOT
            folders += [root / path, *(root / above for above in Path(path).parents)]
    return folders


def _quota_in(folder: Path) -> float | None:
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    words = " ".join(_read(folder / name) for name in names).split()
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdecimal() else None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
