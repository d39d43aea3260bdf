"""Keep background work out of the way of a thread that decodes in this process.

That thread needs the GIL several times between two steps of the engine, and not at all during
one. So it notes the time of each token, and background threads work in the middle of a step.
"""

import time

# The part of a step, counted from the last token, in which the engine is surely at work.
_OPENS, _CLOSES = 0.15, 0.6
# Beside a longer step, the wait for one slice of work does not show.
_LONGEST_STEP = 0.05

_beat = (0.0, 0.0)  # When the last token came, and how long after the one before.


def token_sampled() -> None:
    global _beat
    now = time.monotonic()
    _beat = now, now - _beat[0]


def breathe() -> None:
    """Let another thread have the GIL. Call it after every 0.1 ms or so of background work.

    Python only forces a switch after 5 ms, which is a whole token on a GPU. The first sleep is
    not zero because the waiting thread needs a moment to wake.
    """
    time.sleep(2e-5)
    # Only twice, so that work goes on even if tokens keep no rhythm, as with several models.
    for _ in range(2):
        last, step = _beat
        if not (seconds := wait_for_step(time.monotonic() - last, step)):
            break
        time.sleep(seconds)


def wait_for_step(since_token: float, step: float) -> float:
    """Seconds until background work is out of the way."""
    if step > _LONGEST_STEP or since_token >= 2 * step:  # Slow, or no longer decoding.
        return 0
    if since_token < _OPENS * step:
        return _OPENS * step - since_token
    if since_token <= _CLOSES * step:
        return 0
    return max((1 + 2 * _OPENS) * step - since_token, _OPENS * step)
