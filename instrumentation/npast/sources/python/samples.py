"""What the decode thread notes of a token, and how that becomes a `Token` later.

Each step of the engine empties the processor's caches, so Python runs several times slower between
two steps than it does over a batch. The decode thread therefore only appends numbers.
"""

from collections import deque
from weakref import WeakKeyDictionary

from llama_cpp import Llama

from npast.native.rows import Measures
from npast.pipeline.recorder import Recording
from npast.protocol.draws import add_draw
from npast.record import Token, alternative, sampled_token
from npast.sources.python.model import is_end, model_of

# Its id, n_past and monotonic time, whether its logits could be read, their measures, and its draw.
Sample = tuple[int, int, int, bool, Measures | None, bytes | None]

_open: WeakKeyDictionary[Llama, set[Recording]] = WeakKeyDictionary()


class Samples:
    """It holds no reference to the `Llama`, since the recording refers to it."""

    def __init__(self, llama: Llama, recording: Recording) -> None:
        self.waiting: deque[Sample] = deque()
        self.ended = False  # The last token that was built is an end token.
        self._tokens = recording.generation.tokens
        self._epoch_ns = recording.epoch_ns
        self._pieces = model_of(llama).pieces
        self._vocabulary = llama._model.vocab

    def build(self) -> None:
        waiting = self.waiting
        while waiting:
            sample = waiting[0]
            try:
                token = self._token(*sample)
            except Exception:
                waiting.clear()  # None may be left for after the model is closed.
                raise
            # The collector can end an abandoned stream at any allocation, which builds the rest.
            if waiting and waiting[0] is sample:
                waiting.popleft()
                self._tokens.append(token)
                self.ended = token.id is not None and is_end(self._vocabulary, token.id)

    def _token(
        self,
        id: int,
        n_past: int,
        clock_ns: int,
        read: bool,
        measures: Measures | None,
        draw: bytes | None,
    ) -> Token:
        pieces = self._pieces
        token = sampled_token(pieces[id], len(self._tokens), n_past, self._epoch_ns + clock_ns)
        if measures:
            token.rank, token.prob, token.entropy, top = measures
            token.top = tuple(map(alternative, map(pieces.__getitem__, top[::2]), top[1::2]))
            if draw:
                add_draw(token, draw)
        else:
            token.non_finite = read
        return token


def open_recordings(llama: Llama) -> set[Recording]:
    """Those in this set catch up before the model is closed: building reads its vocabulary."""
    if (recordings := _open.get(llama)) is None:
        recordings = _open[llama] = set()
        llama._stack.callback(_catch_up, recordings)
    return recordings


def _catch_up(recordings: set[Recording]) -> None:
    for recording in list(recordings):
        recording.catch_up()
