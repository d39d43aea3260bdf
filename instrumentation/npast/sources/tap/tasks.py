"""Gather the tap's frames into tasks: one prompt each, and the tokens that were sampled for it."""

import struct
from dataclasses import dataclass, field

from npast.pipeline.clock import epoch_ns
from npast.protocol import frames
from npast.protocol.token_layout import read_token
from npast.record import Shift, Token
from npast.sources.tap.accounts import Account, Accounts
from npast.sources.tap.prefills import Prefills

_QUIET_NS = 1_000_000_000
_QUIET_STEPS = 8


@dataclass(eq=False)
class EngineTask:
    """The engine's work on one answer. Its times are on the monotonic clock, and those of its
    tokens are that plus `epoch_ns`."""

    prompt: bytes  # Ids, as 32-bit integers.
    prompted_ns: int
    seed: int | None = None
    epoch_ns: int = field(default_factory=epoch_ns)
    slot: int | None = None
    batches: list[tuple[int, int]] = field(default_factory=list)  # Each one's time and position.
    # With n > 1, the prompt is decoded for the first answer alone, and the others share its row.
    decoded: bool = False
    has_media: bool = False  # The cache holds more than its prompt's ids.
    tokens: list[Token] = field(default_factory=list)
    # With drafts, one step samples several tokens, and the answer may end before the last.
    certain: int = 0
    shifts: list[Shift] = field(default_factory=list)
    superseded: bool = False  # No more tokens will be seen.
    cut: bool = False  # Frames were lost, so there may have been more.
    step: int | None = None
    last_pos: int = 0
    account: Account | None = None  # From its first token on.

    def sampled_ns(self, index: int) -> int:
        return (self.tokens[index].time_ns or 0) - self.epoch_ns


class TaskTracker:
    def __init__(self) -> None:
        self.model: frames.ModelInfo | None = None
        self.vocabulary = frames.Vocabulary()
        self.prefills = Prefills()
        self._accounts = Accounts()
        self._by_chain: dict[int, EngineTask] = {}
        self._by_seq: dict[int, EngineTask] = {}
        self._shifted: dict[int, frames.Shifted] = {}
        self._step = 0

    def add(self, frame: frames.Frame) -> EngineTask | None:
        """Take in a frame, and return the task that it begins, if any."""
        match frame:
            case frames.Sampled():
                self.add_token(frame)
            case frames.Decode():
                self._begin_step(frame)
            case frames.Work():
                self._accounts.add_work(frame)
            case frames.Decoded():
                self.prefills.end(frame)
            case frames.Prompted(time_ns, chain, seed, ids):
                self._by_chain[chain] = EngineTask(ids, time_ns, seed)
                return self._by_chain[chain]
            case frames.Shifted():
                self._shifted[frame.seq] = frame
            case frames.Freed(chain):
                self._by_chain.pop(chain, None)
            case frames.ModelInfo():
                self.model = frame
            case frames.Vocabulary():
                self.vocabulary = frame
            case frames.FramesLost():
                # A lost frame may have begun another task, so what follows could be anyone's.
                for task in (*self._by_chain.values(), *self._by_seq.values()):
                    task.superseded = task.cut = True
                for table in (self._by_chain, self._by_seq, self._shifted):
                    table.clear()
                self.prefills, self._accounts = Prefills(), Accounts()
        return None

    def _begin_step(self, frame: frames.Decode) -> None:
        self.prefills.begin(frame)
        for task in self._by_chain.values():
            task.decoded = True
        # A new request frees its slot's old sampler before its first batch.
        answering = {task.slot for task in self._by_chain.values() if task.tokens}
        new = [one for one in self.prefills.in_flight if one.seq not in answering]
        new = [one for one in new if len(one.batches) == 1]
        self._accounts.begin_step(frame, answering, [one.seq for one in new])
        for prefill in new:
            prefill.account = self._accounts.by_seq[prefill.seq]

    def is_open(self, task: EngineTask) -> bool:
        """Return whether the task's sampler still exists, and has been given no other prompt."""
        return task in self._by_chain.values()

    def is_over(self, task: EngineTask, now_ns: int) -> bool:
        """The server does not announce a task's end, so a long enough silence counts as one."""
        if task.superseded:
            return True
        # A long batch of some other prompt holds up every answer.
        passed_over = task.step is not None and self._step - task.step > _QUIET_STEPS
        if self.prefills.in_flight and not passed_over:
            return False
        last_ns = task.sampled_ns(-1) if task.tokens else task.prompted_ns
        gap_ns = last_ns - task.sampled_ns(-2) if len(task.tokens) > 1 else 0
        if not passed_over:
            last_ns = max(last_ns, self.prefills.ended_ns - _QUIET_NS // 2)
        return now_ns - last_ns > max(_QUIET_NS, 5 * gap_ns)

    def add_token(self, frame: frames.Sampled) -> None:
        self._step, sampling_ns = frame.step, self._accounts.sampled(frame)
        seq, pos = frame.seq, frame.pos
        shifted = self._shifted.pop(seq, None)
        # After rolling drafts back, the server goes on with a copy of the sampler.
        task = self._by_chain.get(frame.chain) or self._by_seq.get(seq)
        if task is None:
            return
        self._by_chain.setdefault(frame.chain, task)
        tokens, time_ns = task.tokens, task.epoch_ns + frame.time_ns
        batches = []
        if tokens or task.decoded:
            batches = self.prefills.take(frame.context, seq)
            if (earlier := self._by_seq.get(seq)) and earlier is not task:
                earlier.superseded = True
            self._by_seq[seq], task.slot = task, seq
        if not tokens:
            task.batches, task.has_media = batches, pos + 1 != len(task.prompt) // 4
        elif shifted and shifted.by < 0 and pos == task.last_pos + 1 + shifted.by:
            shift = Shift(token_index=len(tokens), time_ns=time_ns)
            shift.kept, shift.discarded = shifted.start + shifted.by, -shifted.by
            task.shifts.append(shift)
        elif (repeated := task.last_pos + 1 - pos) > 0:
            # Drafts were rolled back and sampled again. What is already in a record stays.
            if len(tokens) - repeated < task.certain:
                task.step = frame.step
                return
            del tokens[-repeated:]
        n_past = None if task.has_media else pos + 1
        try:
            tokens.append(
                read_token(self.vocabulary, frame.id, len(tokens), n_past, time_ns, frame.measures)
            )
        except struct.error:
            self.add(frames.FramesLost())
            return
        if task.account is None:
            task.account = self._accounts.take(seq, task.prompted_ns)
        self._accounts.add_token(task.account, tokens[-1], sampling_ns)
        task.last_pos = pos
        if task.step != frame.step:
            task.step, task.certain = frame.step, len(tokens)
