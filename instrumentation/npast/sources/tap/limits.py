"""How much processor time and memory a process may have."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/sys/fs/cgroup")
_NEAR_NS = 3 * 10**9


class ProcessorLimits:
    def __init__(self, pid: int) -> None:
        self.cores: int | None = None
        self.quota: float | None = None  # In cores.
        self._folder: Path | None = None
        with suppress(OSError):
            self.cores = len(os.sched_getaffinity(pid))
            for folder in _cgroup_folders(Path(f"/proc/{pid}/cgroup").read_text(), "cpu"):
                if (quota := _quota_in(folder)) and quota < (self.quota or quota + 1):
                    self.quota, self._folder = quota, folder

    def throttlings(self) -> int:
        """How often the quota has been used up so far."""
        found = self._folder and re.search(r"nr_throttled (\d+)", _read(self._folder / "cpu.stat"))
        return int(found[1]) if found else 0


class MemoryLimits:
    def __init__(self, pid: int) -> None:
        self._folders = _cgroup_folders(_read(Path(f"/proc/{pid}/cgroup")), "memory")
        names = "memory.max", "memory.limit_in_bytes"
        limits = [_read(folder / name).strip() for folder in self._folders for name in names]
        sizes = [address_space(pid), *(int(limit) for limit in limits if limit.isdecimal())]
        self.most_bytes = min(filter(None, sizes), default=0)
        self._kills, self._killed_ns = self._count_kills(), 0

    def poll(self, now_ns: int) -> None:
        if (kills := self._count_kills()) > self._kills:
            self._kills, self._killed_ns = kills, now_ns

    def killed_near(self, time_ns: int) -> bool:
        """Whether the kernel's OOM killer ended a process of this cgroup at about that time."""
        return abs(time_ns - self._killed_ns) < _NEAR_NS

    def _count_kills(self) -> int:
        for folder in self._folders:
            counters = _read(folder / "memory.events") or _read(folder / "memory.oom_control")
            if found := re.search(r"^oom_kill (\d+)", counters, re.MULTILINE):
                return int(found[1])
        return 0


def address_space(pid: int) -> int:
    """Its limit in bytes, as `ulimit -v` sets it, or 0."""
    found = re.search(
        r"^Max address space +(\d+)", _read(Path(f"/proc/{pid}/limits")), re.MULTILINE
    )
    return int(found[1]) if found else 0


def is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD))
    return False


def zombie_status(pid: int) -> int | None:
    """The status that `waitpid` will give, of a process that has ended and is not yet reaped."""
    fields = _read(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].split()
    return int(fields[49]) if len(fields) > 49 and fields[0] == "Z" else None


def _cgroup_folders(listing: str, controller: str) -> list[Path]:
    """Its own and those above it, in versions 1 and 2. A container sees its own as the root."""
    folders = []
    for controllers, path in re.findall(r"^\d+:([^:]*):/(.*)$", listing, re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            root = _ROOT / controller if controllers else _ROOT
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
