"""What the decode thread notes of a token, and how that becomes a `Token` later.

Each step of the engine empties the processor's caches, so Python runs several times slower between
two steps than it does over a batch. The decode thread therefore only appends numbers.
"""

from collections import deque
from weakref import WeakKeyDictionary

from llama_cpp import Llama

from npast.pipeline.recorder import Recording
from npast.protocol.token_layout import read_token
from npast.record import TimeSpent
from npast.sources.python.model import is_end, model_of
from npast.sources.python.watcher import Watch

# A token's id, its n_past, its monotonic time, and the bytes of its measures.
Sample = tuple[int, int, int, bytes]

_SLOW_NS = 100_000  # For a token, as in native/tap_clocks.h.

_open: WeakKeyDictionary[Llama, set[Recording]] = WeakKeyDictionary()


class Samples:
    """It holds no reference to the `Llama`, since the recording refers to it."""

    def __init__(self, llama: Llama, recording: Recording) -> None:
        self.waiting: deque[Sample] = deque()
        self.ended = False  # The last token that was built is an end token.
        self.watch: Watch | None = None
        self.engine_ns = 0  # In `eval` and `sample`. On a GPU, the second waits for the first.
        self.prompt_ns: int | None = None  # How much of that came before the first token.
        self._generation = recording.generation
        self._tokens = recording.generation.tokens
        self._epoch_ns = recording.epoch_ns
        self._pieces = model_of(llama).pieces
        self._vocabulary = llama._model.vocab

    def build(self) -> None:
        waiting = self.waiting
        while waiting:
            id, n_past, clock_ns, measures = sample = waiting[0]
            index, time_ns = len(self._tokens), self._epoch_ns + clock_ns
            try:
                token = read_token(self._pieces, id, index, n_past, time_ns, measures)
            except Exception:
                waiting.clear()  # None may be left for after the model is closed.
                raise
            # The collector can end an abandoned stream at any allocation, which builds the rest.
            if waiting and waiting[0] is sample:
                waiting.popleft()
                self._tokens.append(token)
                self.ended = token.id is not None and is_end(self._vocabulary, token.id)
        self._add_account()

    def _add_account(self) -> None:
        stages = self.watch.times_ns() if self.watch else {}
        prompt_ns = self.engine_ns if self.prompt_ns is None else self.prompt_ns
        sampling_ns = min(sum(stages.values()), self.engine_ns - prompt_ns)
        if self.engine_ns:
            self._generation.time_spent = TimeSpent(
                prompt=prompt_ns / 1e6,
                decode=(self.engine_ns - prompt_ns - sampling_ns) / 1e6 or None,
                sampling=sampling_ns / 1e6 or None,
            )
        slow = {name: ns / 1e6 for name, ns in stages.items() if ns > _SLOW_NS * len(self._tokens)}
        self._generation.sampler_ms = slow or None


def open_recordings(llama: Llama) -> set[Recording]:
    """Those in this set catch up before the model is closed: building reads its vocabulary."""
    if (recordings := _open.get(llama)) is None:
        recordings = _open[llama] = set()
        llama._stack.callback(_catch_up, recordings)
    return recordings


def _catch_up(recordings: set[Recording]) -> None:
    for recording in list(recordings):
        recording.catch_up()
