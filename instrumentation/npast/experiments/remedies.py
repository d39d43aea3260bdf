"""Try a finding's remedy: the same request with it and without it, over a few seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

from npast.analysis.findings.request_changes import request_settings
from npast.experiments.replay import Plan, Replay, replay
from npast.experiments.target import Target
from npast.protocol.json_access import Json
from npast.record import Finding, Generation

_NEED_RESTART = {
    *("context_shift", "prompt_truncated", "context_exhausted"),
    *("cpu_fallback", "partial_offload", "non_finite_logits"),
}


@dataclass(frozen=True)
class RemedyTest:
    finding: Finding
    changes: Json
    without: list[Replay]
    remedied: list[Replay]

    def count(self, replays: list[Replay]) -> int:
        """Count the replays that had the finding."""
        codes = ([finding.code for finding in one.generation.findings] for one in replays)
        return sum(self.finding.code in found for found in codes)

    def chance(self) -> float:
        """Give the chance that a useless remedy does as well: Fisher's exact test, one-sided."""
        runs, after = len(self.without), self.count(self.remedied)
        total = self.count(self.without) + after
        ways = sum(comb(runs, fewer) * comb(runs, total - fewer) for fewer in range(after + 1))
        return ways / comb(2 * runs, total)


def needs_restart(finding: Finding, origin: Generation) -> bool:
    full = finding.code == "length_cutoff" and origin.stop_cause == "context_full"
    return finding.code in _NEED_RESTART or (full and not finding.cause)


def settings_for(finding: Finding, origin: Generation, has_dry: bool) -> Json:
    """Give the request's settings that apply a finding's remedy, if there are any."""
    penalised = (origin.settings.repeat_penalty or 1) > 1
    if finding.code == "degenerate_output" and penalised and not finding.cause:
        return {"repeat_penalty": 1}  # Worth a try, though too unsure to be the finding's change.
    return request_settings(finding, origin, has_dry)


async def try_remedy(
    target: Target, origin: Generation, changes: Json, runs: int, done: Callable[[Replay], None]
) -> RemedyTest | None:
    """Test the first remedy that a request can set. `changes` apply with and without it."""
    for finding in origin.findings:
        if remedy := settings_for(finding, origin, target.engine == "llama-server"):
            break
    else:
        return None
    test = RemedyTest(finding, remedy, [], [])
    first = changes.get("seed", origin.settings.seed or 0)
    for seed in range(first, first + runs):
        for replays, extra in ((test.without, {}), (test.remedied, remedy)):
            plan = Plan(changes=changes | extra | {"seed": seed % (2**32 - 1)}, bounded=True)
            replays.append(await replay(target, origin, plan))
            done(replays[-1])
    return test
