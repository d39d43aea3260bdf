"""How far llama-server got with a prompt, from its reports of progress."""

from npast.protocol.json_access import Json, first_natural, natural, real

_ROUNDING = 0.005  # Newer builds give the share to two places.
_BATCH = 2048  # The default.


class PromptProgress:
    def __init__(self) -> None:
        self.done = False
        self.position: int | None = None  # The cached part included.
        self._fresh: list[tuple[int, float]] = []  # The first and the last report of newer builds.
        self._step = _BATCH
        self._share: float | None = None
        self._seconds: float | None = None

    def report(self, values: Json) -> None:
        share, count = real(values.get("progress")), natural(values.get("n_tokens"))
        if share is None or count is None:
            return
        self._share, self._seconds = share, real(values.get("t"))
        if self._seconds is None:  # Older builds give the position, and then "prompt done".
            self.position = first_natural(values.get("n_past"), count)
            return
        if self._fresh:
            self._step = max(self._step, count - self._fresh[-1][0])
        self._fresh[1:] = [(count, share)]

    def reached(self, length: int | None, cached: int | None, held: int | None) -> int | None:
        """Say how far it got, if it certainly stopped inside a prompt of this `length`.

        `held` is how many tokens the slot had at its release.
        """
        if self.done:
            return None
        if length is not None and held is not None:
            return held if held < length else None
        if not self._fresh:
            return None if self.position is None else first_natural(held, self.position)
        (first, first_share), (last, share) = self._fresh[0], self._fresh[-1]
        shortest = length or max(
            last / (abs(share) + _ROUNDING),
            (last - first) / (abs(share - first_share) + 2 * _ROUNDING),
        )
        # At most one more batch was processed after the last report.
        unfinished = shortest * (1 - share - _ROUNDING) > self._step
        if unfinished or (held is not None and held < shortest):
            return first_natural(held, (cached or 0) + last)
        return None

    def note(self) -> str | None:
        if not (self._fresh and self._seconds and self._share is not None):
            return None
        return (
            f"At the last report, after {self._seconds:.0f} s, the prompt was {self._share:.0%} "
            f"done, at {self._fresh[-1][0] / self._seconds:.0f} tokens a second."
        )
