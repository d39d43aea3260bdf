"""The different findings among many records, each with one example."""

from dataclasses import dataclass

from npast.record import Finding, Generation, Run

_MOST_CAUSES = 50
# These tell of how the engine was started, so its run's finding stands for its requests'.
_OF_THE_RUN = ("cpu_fallback", "partial_offload")


@dataclass
class CauseFound:
    finding: Finding
    id: str  # Of the record that has it.
    is_of_run: bool
    count: int = 1  # How many records have a finding like it.


class CausesFound:
    def __init__(self) -> None:
        self._causes: dict[tuple[object, ...], CauseFound] = {}

    def add(self, record: Generation | Run) -> list[Finding]:
        """Count its findings, and give those that are not taken as examples."""
        is_run, left = isinstance(record, Run), []
        for finding in record.findings:
            if isinstance(record, Generation) and record.run and finding.code in _OF_THE_RUN:
                continue
            # Thrashing is between models, and its latest figures cover the earlier ones.
            model = record.model if is_run and finding.code != "model_thrash" else None
            key = is_run, finding.code, finding.reason, model
            if cause := self._causes.get(key):
                cause.count += 1
                if is_run:
                    cause.finding, cause.id = finding, record.id
                else:
                    left.append(finding)
            elif len(self._causes) < _MOST_CAUSES or finding.code == "engine_failed":
                self._causes[key] = CauseFound(finding, record.id, is_run)
            else:
                left.append(finding)
        return left

    def gravest_first(self) -> list[CauseFound]:
        def rank(cause: CauseFound) -> tuple[bool, ...]:
            code = cause.finding.code  # Callers often choose a low limit, so a cut answer is last.
            return code != "engine_failed", not cause.is_of_run, code == "length_cutoff"

        return sorted(self._causes.values(), key=rank)[:_MOST_CAUSES]
