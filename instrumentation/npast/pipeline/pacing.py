"""Keep background work out of the way of the event loop, and of a thread that decodes.

Both need the GIL often and briefly, so background work lets go of it after each slice of time. A
decoding thread does not need it at all during a step of the engine. So it notes the time of each
token, and background threads work in the middle of a step.
"""

import time

# The part of a step, counted from the last token, in which the engine is surely at work.
_OPENS, _CLOSES = 0.15, 0.6
# Beside a longer step, the wait for one slice of work does not show.
_LONGEST_STEP = 0.05

# How long background work may hold the GIL. Python itself only forces a switch after 5 ms.
_SLICE = 0.00025
_NAP = 2e-5  # Not zero, because the waiting thread needs a moment to wake.
_CATCH_UP = 0.002

_beat = (0.0, 0.0)  # When the last token came, and how long after the one before.
_slice_ends = 0.0


def token_sampled() -> None:
    global _beat
    now = time.monotonic()
    _beat = now, now - _beat[0]


def breathe() -> None:
    """Let another thread have the GIL, if a slice of time has passed since the last one did.

    Call it after every 0.1 ms or so of background work. Most calls only read the clock.
    """
    global _slice_ends
    if time.monotonic() < _slice_ends:
        return
    time.sleep(_NAP)
    # Only twice, so that work goes on even if tokens keep no rhythm, as with several models.
    for _ in range(2):
        last, step = _beat
        if not (seconds := wait_for_step(time.monotonic() - last, step)):
            break
        time.sleep(seconds)
    _slice_ends = time.monotonic() + _SLICE


def give_way() -> None:
    """Let the streams catch up, before one call that holds the GIL for many slices."""
    time.sleep(_CATCH_UP)


def wait_for_step(since_token: float, step: float) -> float:
    """Seconds until background work is out of the way."""
    if step > _LONGEST_STEP or since_token >= 2 * step:  # Slow, or no longer decoding.
        return 0
    if since_token < _OPENS * step:
        return _OPENS * step - since_token
    if since_token <= _CLOSES * step:
        return 0
    return max((1 + 2 * _OPENS) * step - since_token, _OPENS * step)
