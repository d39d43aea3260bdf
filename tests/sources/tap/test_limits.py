"""A cgroup's quota, as both versions lay it out."""

import os

import pytest

from npast.sources.tap import limits

V1 = {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}
V2 = {"a/cpu.max": "150000 100000\n", "a/b/cpu.max": "max 100000\n"}


@pytest.mark.parametrize(
    ("listing", "files", "folder"),
    [("3:memory:/x\n2:cpu,cpuacct:/docker/abc\n", V1, "cpu"), ("0::/a/b\n", V2, "a")],
)
def test_a_quota_is_found_above_the_process_and_its_throttlings_are_counted(
    tmp_path, monkeypatch, listing, files, folder
):
    for name, text in (files | {f"{folder}/cpu.stat": "nr_periods 9\nnr_throttled 4\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    folders = limits._cgroup_folders(listing, "cpu")
    monkeypatch.setattr(limits, "_cgroup_folders", lambda *_: folders)
    found = limits.ProcessorLimits(os.getpid())
    assert (found.quota, found.throttlings()) == (1.5, 4)
    assert found.cores == len(os.sched_getaffinity(0))


def test_a_process_that_is_gone_has_no_known_limits():
    found = limits.ProcessorLimits(2**22 + 1)
    assert (found.cores, found.quota, found.throttlings()) == (None, None, 0)
