import pytest

from npast.pipeline import pacing


class Clock:
    """An engine whose tokens come at the given times, and a sleep that only moves the clock."""

    def __init__(self, tokens):
        self.now, self._tokens = 0.0, list(tokens)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        until = self.now + seconds
        while self._tokens and self._tokens[0] <= until:
            self.now = self._tokens.pop(0)
            pacing.token_sampled()
        self.now = until


def resumes_at(monkeypatch, tokens, start):
    clock = Clock(tokens)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(pacing, "_beat", (0.0, 0.0))
    monkeypatch.setattr(pacing, "_slice_ends", 0.0)
    clock.sleep(start)
    pacing.breathe()
    return clock.now


@pytest.mark.parametrize("phase", [number / 20 for number in range(20)])
def test_background_work_resumes_in_the_middle_of_a_step(monkeypatch, phase):
    step = 0.005
    start = (3 + phase) * step
    resumed = resumes_at(monkeypatch, [step * number for number in range(1, 9)], start)
    assert 0.1 < resumed / step % 1 < 0.65
    assert resumed - start < step


@pytest.mark.parametrize(
    ("tokens", "start"),
    [([], 1), ([1, 1.005], 2), ([1, 1.2, 1.4], 1.39)],
    ids=["never decoded", "has stopped", "slow"],
)
def test_nothing_waits_for_an_idle_or_slow_engine(monkeypatch, tokens, start):
    assert resumes_at(monkeypatch, tokens, start) == pytest.approx(start, abs=1e-4)


def test_work_goes_on_when_tokens_keep_no_rhythm(monkeypatch):
    pairs = [0.005 * number + offset for number in range(1, 999) for offset in (0, 0.0001)]
    for start in (0.02, 0.0201, 0.021, 0.0249):
        assert resumes_at(monkeypatch, pairs, start) - start < 0.02


def test_work_lets_go_once_in_a_slice_however_often_it_asks(monkeypatch):
    resumes_at(monkeypatch, [], 1)
    clock, naps = pacing.time, []
    monkeypatch.setattr(clock, "sleep", naps.append)
    for _ in range(1000):  # 10 ms of work.
        clock.now += 1e-5
        pacing.breathe()
    assert 30 <= len(naps) <= 40
