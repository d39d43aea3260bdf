"""The frames that native/tap.c writes. Times are on the monotonic clock; ids are 32-bit."""

import struct
from array import array
from collections.abc import Callable, Container, Iterator
from enum import IntEnum
from ipaddress import IPv6Address
from typing import NamedTuple

from msgspec import Struct

from npast.record import OffloadSetting, Piece, piece_text

VERSION = 2
MAX_TOKENISED = 1 << 20
HEADER = struct.Struct("=IBBHq")  # The body's size, kind, version, whether after a loss, time.
_STRETCH = struct.Struct("=3i")
_TOKEN = struct.Struct("=QQ5i3q")
_NO_SEED = 0xFFFF_FFFF


class Kind(IntEnum):
    MODEL = 1
    TOKENISED = 2
    PROMPT = 3
    DECODE = 4
    TOKEN = 5
    SHIFT = 6
    FREED = 7
    VOCABULARY = 8
    DECODED = 9
    WORK = 10
    LOADED = 20
    ARRIVED = 21
    RECEIVED = 22
    LOGGED = 23
    REAPED = 24


class WorkKind(IntEnum):
    """The rare kinds of work in native/tap_clocks.h."""

    STEP = 3
    STAGE = 4
    PROBABILITIES = 5
    STATE = 6
    CORE_WAIT = 7
    DISK_WAIT = 8


_TOKEN_KIND = int(Kind.TOKEN)  # Looking a member up would cost as much as unpacking the frame.


class FramesLost(NamedTuple):
    """Frames were dropped here, or one could not be read."""


class OtherVersion(NamedTuple):
    """The tap was compiled from other sources than this file's."""


class Vocabulary(dict[int, Piece]):
    """The model's pieces by id. Each is made when it is first used, since most never are."""

    def __init__(self, data: bytes = b"", size: int = 0) -> None:
        self.size = size
        self._data = data
        self._starts = array("L")
        self.ends: set[int] = set()
        at = 0
        for id in range(size):
            head = data[at] | data[at + 1] << 8
            self._starts.append(at)
            if head & 2:
                self.ends.add(id)
            at += 2 + (head >> 2)

    def __missing__(self, id: int) -> Piece:
        if not 0 <= id < len(self._starts):
            return Piece(id=id)
        at = self._starts[id]
        head = self._data[at] | self._data[at + 1] << 8
        text, hex = piece_text(self._data[at + 2 : at + 2 + (head >> 2)])
        self[id] = Piece(id=id, text=text, hex=hex, special=bool(head & 1))
        return self[id]


class ModelInfo(NamedTuple):
    n_vocab: int
    n_layers: int
    bos_id: int
    add_bos: int
    placement: tuple[int, ...]  # As in native/placement.h.
    asked: tuple[OffloadSetting, ...] | None = None  # From the command line, not from the frame.


class Loaded(NamedTuple):
    """A context was made. A size that is not known is 0."""

    time_ns: int
    n_ctx: int  # The context size of one sequence.
    n_ctx_train: int
    n_slots: int
    threads: int
    attention: int  # 1 for plain, 2 for a sliding window, 3 for recurrent or hybrid.


class Arrived(NamedTuple):
    """The process received the request with this tag, at this local address."""

    time_ns: int
    tag: int
    host: str
    port: int  # 0 for a socket file.


class Received(NamedTuple):
    """The next bytes that the thread of a request has read, its head included."""

    tag: int
    data: bytes


class Logged(NamedTuple):
    """libllama logged this as it loaded a model."""

    time_ns: int
    text: str


class Reaped(NamedTuple):
    """A child of the process has ended, with this status of `waitpid`."""

    time_ns: int
    pid: int
    status: int


class Tokenised(NamedTuple):
    time_ns: int
    tag: int  # The tag of the request that held the text.
    opens_prompt: bool  # False for a later part of a prompt, a stop string and the like.
    ids: bytes  # At most `MAX_TOKENISED` of them.


class Prompted(NamedTuple):
    time_ns: int
    chain: int  # The address of the request's sampler.
    seed: int | None
    ids: bytes


class Stretch(NamedTuple):
    """The rows of one sequence in a batch."""

    seq: int
    first: int  # The position of its first row.
    ids: bytes


class Decode(NamedTuple):
    """A batch went into the engine. Plain steps of generation are not reported."""

    time_ns: int
    context: int
    stretches: list[Stretch]


class Decoded(NamedTuple):
    time_ns: int
    succeeded: bool


class Sampled(Struct, gc=False):
    """A token was sampled. There are many of these, and a struct is the quickest thing to make."""

    time_ns: int
    measures: bytes  # For `token_layout.read_token`.
    chain: int
    context: int
    seq: int
    pos: int  # The position of the row that it was sampled from.
    id: int
    step: int  # The number of that row's batch.
    batch: int  # How many sequences were in it.
    # The engine's total time so far for each common kind of work.
    plain_ns: int
    sampling_ns: int
    drafting_ns: int


class Work(NamedTuple):
    """A stretch of a rare kind of work has just ended."""

    ns: int
    kind: WorkKind
    number: int  # Its sequence, or for a wait, its count of page faults.
    name: str  # A sampler's.


class Shifted(NamedTuple):
    seq: int
    start: int
    by: int


class Freed(NamedTuple):
    chain: int


Frame = (FramesLost | OtherVersion | ModelInfo | Vocabulary | Loaded | Arrived | Received) | (
    Tokenised | Prompted | Decode | Decoded | Sampled | Work | Shifted | Freed | Logged | Reaped
)


def skim(data: bytes, until_ns: int, kinds: Container[int]) -> tuple[int, dict[int, bytes]]:
    """Where the frames up to this time end, and the last of them of each of these kinds."""
    at, found = 0, dict[int, bytes]()
    while at + HEADER.size <= len(data):
        size, kind, version, _, time_ns = HEADER.unpack_from(data, at)
        if version != VERSION:
            break
        if time_ns > until_ns:
            return at, found
        if kind in kinds:
            found[kind] = data[at : at + HEADER.size + size]
        at += HEADER.size + size
    return len(data), found


def read_frames(data: bytes) -> Iterator[Frame]:
    """Whatever the bytes, this does not raise."""
    at, total = 0, len(data)
    while at < total:
        if (start := at + HEADER.size) > total:
            yield FramesLost()
            return
        size, kind, version, after_loss, time_ns = HEADER.unpack_from(data, at)
        if version != VERSION:
            yield OtherVersion()
            return
        at = start + size
        if after_loss:
            yield FramesLost()
        if at > total:
            yield FramesLost()
        elif kind == _TOKEN_KIND and size >= _TOKEN.size:
            yield Sampled(time_ns, data[start + _TOKEN.size : at], *_TOKEN.unpack_from(data, start))
        else:
            try:
                yield _READERS[kind](time_ns, data[start:at])
            except (struct.error, LookupError, ValueError):
                yield FramesLost()


def _ids(data: bytes) -> bytes:
    if len(data) % 4:
        raise ValueError
    return data


def _model(_: int, body: bytes) -> ModelInfo:
    n_vocab, n_layers, bos_id, add_bos, *placement = array("i", body)[:12]
    return ModelInfo(n_vocab, n_layers, bos_id, add_bos, tuple(placement))


def _tokenised(time_ns: int, body: bytes) -> Tokenised:
    tag, opens_prompt = struct.unpack_from("=II", body)
    return Tokenised(time_ns, tag, bool(opens_prompt), _ids(body[8:]))


def _arrived(time_ns: int, body: bytes) -> Arrived:
    tag, port, packed = struct.unpack("=II16s", body)
    address = IPv6Address(packed)
    return Arrived(time_ns, tag, str(address.ipv4_mapped or address), port)


def _prompted(time_ns: int, body: bytes) -> Prompted:
    chain, seed = struct.unpack_from("=QQ", body)
    return Prompted(time_ns, chain, seed if seed < _NO_SEED else None, _ids(body[16:]))


def _decode(time_ns: int, body: bytes) -> Decode:
    (context,), at = struct.unpack_from("=Q", body), 8
    stretches = []
    while at < len(body):
        seq, first, count = _STRETCH.unpack_from(body, at)
        start, at = at + _STRETCH.size, at + _STRETCH.size + 4 * count
        if count < 1 or at > len(body):
            raise ValueError
        stretches.append(Stretch(seq, first, body[start:at]))
    return Decode(time_ns, context, stretches)


def _work(_: int, body: bytes) -> Work:
    ns, kind, number = struct.unpack_from("=qii", body)
    return Work(ns, WorkKind(kind), number, body[16:].decode(errors="replace"))


_READERS: dict[int, Callable[[int, bytes], Frame]] = {
    Kind.MODEL: _model,
    Kind.LOADED: lambda time_ns, body: Loaded(time_ns, *struct.unpack("=5I", body)),
    Kind.ARRIVED: _arrived,
    Kind.RECEIVED: lambda _, body: Received(struct.unpack_from("=I", body)[0], body[4:]),
    Kind.LOGGED: lambda time_ns, body: Logged(time_ns, body.decode(errors="surrogateescape")),
    Kind.REAPED: lambda time_ns, body: Reaped(time_ns, *struct.unpack("=2i", body)),
    Kind.TOKENISED: _tokenised,
    Kind.PROMPT: _prompted,
    Kind.DECODE: _decode,
    Kind.WORK: _work,
    Kind.SHIFT: lambda _, body: Shifted(*struct.unpack("=3i", body)),
    Kind.FREED: lambda _, body: Freed(*struct.unpack("=Q", body)),
    Kind.VOCABULARY: lambda _, body: Vocabulary(body[4:], *struct.unpack_from("=i", body)),
    Kind.DECODED: lambda time_ns, body: Decoded(time_ns, struct.unpack("=i", body) == (0,)),
}
