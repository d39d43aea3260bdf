"""Share the engine's time out among the requests that hold its slots. Times are in nanoseconds.

native/tap_clocks.h says what the tap measures. The end of a task is not announced, so time first
gathers as pending, and counts only once the task samples another token.
"""

import statistics
from collections import Counter, deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from npast.protocol import frames
from npast.protocol.frames import WorkKind
from npast.record import TIME_PARTS, Drafts, Generation, Pressure, Stall, TimeSpent, Token

_SHORTEST_STALL_NS = 50_000_000
_MOST_STALLS = 256
_SHORT_CONTEXT = 4096  # Up to here, a step's time hardly depends on the context's length.
_ENGINE_PARTS = "prompt", "decode", "sampling", "drafting", "cache", "others"


@dataclass(eq=False)
class Account:
    """One request's share. Besides the parts of `TimeSpent`, its counters have the pressures."""

    began_ns: int  # When the engine began on its slot.
    last: frames.Sampled | None  # The engine's newest token when `pending` was last emptied.
    has_tokens: bool = False
    pending: Counter[str] = field(default_factory=Counter)
    spent: Counter[str] = field(default_factory=Counter)
    samplers: Counter[str] = field(default_factory=Counter)
    stalls: list[Stall] = field(default_factory=list)
    proposed: int = 0
    accepted: int = 0
    plain_step_ns: int | None = None
    draft_row_ns: int = 0  # What each draft of the newest step added to that step.

    def copy_to(self, generation: Generation) -> None:
        spent = self.spent if self.has_tokens else self.spent + self.pending
        parts = {part: spent[part] / 1e6 for part in _ENGINE_PARTS if spent[part] > 0}
        generation.time_spent = TimeSpent(**parts)
        generation.sampler_ms = {name: ns / 1e6 for name, ns in self.samplers.items()} or None
        generation.stalls = tuple(self.stalls)
        if spent["core_wait"] or spent["faults"]:
            generation.pressure = Pressure(
                core_wait_ms=spent["core_wait"] / 1e6,
                disk_wait_ms=spent["disk_wait"] / 1e6,
                major_faults=spent["faults"],
            )
        if self.proposed:
            plain_ms = self.plain_step_ns and self.plain_step_ns / 1e6
            generation.drafts = Drafts(
                proposed=self.proposed, accepted=self.accepted, plain_step_ms=plain_ms
            )


class Accounts:
    def __init__(self) -> None:
        self.by_seq: dict[int, Account] = {}
        self._last: frames.Sampled | None = None  # Its clocks are the newest reading.
        self._prompt_rows: dict[int, int] = {}  # Of the newest reported step, by sequence.
        self._draft_rows: dict[int, int] = {}
        self._small_step: list[
            int
        ] = []  # Its time so far and its position, if it is as a plain one.
        self._early_state: Counter[int] = Counter()  # State moved since the last step, by sequence.
        self._plain_steps: deque[list[int]] = deque(maxlen=9)

    def begin_step(
        self, frame: frames.Decode, answering: Container[int | None], new: list[int]
    ) -> None:
        """`answering` sequences are past their prompts, and `new` ones begin theirs."""
        rows = {stretch.seq: len(stretch.ids) // 4 for stretch in frame.stretches}
        self._prompt_rows = {seq: count for seq, count in rows.items() if seq not in answering}
        self._draft_rows = {seq: count - 1 for seq, count in rows.items() if seq in answering}
        for seq in new:
            state_ns = self._early_state[seq]
            self.by_seq[seq] = Account(frame.time_ns - state_ns, self._last)
            self.by_seq[seq].pending["cache"] = state_ns
        self._early_state.clear()
        # The server's warm-up is such a step. With drafts, there may never be a plain one.
        self._small_step = [0, frame.stretches[0].first] if 0 < sum(rows.values()) <= 2 else []

    def take(self, seq: int, prompted_ns: int) -> Account:
        """For a task at its first token. With n > 1, only the first has had a prompt's steps."""
        if seq not in self.by_seq or self.by_seq[seq].has_tokens:
            self.by_seq[seq] = Account(prompted_ns, self._last)
        return self.by_seq[seq]

    def add_work(self, work: frames.Work) -> None:
        kind, own, ns = work.kind, self.by_seq.get(work.number), work.ns
        if kind == WorkKind.STEP:
            self._add_step(ns)
        elif kind in (WorkKind.CORE_WAIT, WorkKind.DISK_WAIT):
            for account in self.by_seq.values():
                account.pending[kind.name.lower()] += ns
                account.pending["faults"] += work.number
        elif kind in (WorkKind.STATE, WorkKind.PROBABILITIES):
            part = "cache" if kind == WorkKind.STATE else "sampling"
            for account in self.by_seq.values():
                account.pending[part if account is own else "others"] += ns
        if kind == WorkKind.STATE:
            self._early_state[work.number] += ns
        elif own and kind in (WorkKind.STAGE, WorkKind.PROBABILITIES):
            own.samplers[work.name or "n_probs"] += ns

    def sampled(self, frame: frames.Sampled) -> int:
        """Call it for every token. Returns how long this one took to sample."""
        last, self._last = self._last, frame
        if self._early_state:
            self._early_state.clear()
        return frame.sampling_ns - last.sampling_ns if last else 0

    def add_token(self, account: Account, token: Token, sampling_ns: int) -> None:
        """Account for the time before the token of the newest `sampled` frame."""
        frame, last = self._last, account.last or self._last
        assert frame is not None
        assert last is not None
        if (stray := self.by_seq.get(frame.seq, account)) is not account:
            # Rolling drafts back frees the sampler, so the step after it passed for a new prompt.
            account.pending["step"] += stray.pending["prompt"]
            self.by_seq[frame.seq] = account
        is_first, account.has_tokens, account.last = not account.has_tokens, True, frame
        gap: dict[Any, int] = {
            "decode": frame.plain_ns - last.plain_ns,
            "sampling": sampling_ns,
            "drafting": frame.drafting_ns - last.drafting_ns,
            "others": max(frame.sampling_ns - last.sampling_ns - sampling_ns, 0),
        }
        if is_first:
            gap["others"] += gap.pop("decode") + account.pending.pop("others", 0)
            self._add_stall(account, token, gap["others"])
        elif frame.step == last.step:  # A draft was accepted, so checking it was no waste.
            account.accepted += 1
            gap["decode"] += account.draft_row_ns
            gap["drafting"] -= account.draft_row_ns
        else:
            self._add_new_step(account, token, frame, gap)
        spent = account.spent
        for part, ns in gap.items():
            spent[part] += ns
        if account.pending:
            spent.update(account.pending)
            gap = Counter(gap) + account.pending
            account.pending = Counter()
        if token.index and frame.step != last.step:
            _name_the_cause(token, gap, frame.time_ns - last.time_ns)

    def _add_step(self, ns: int) -> None:
        if self._small_step:
            if not self._small_step[0]:
                self._plain_steps.append(self._small_step)
            self._small_step[0] += ns
        prompt_rows = sum(self._prompt_rows.values())
        for seq, account in self.by_seq.items():
            if account.has_tokens:
                account.pending["step_with_prompt" if prompt_rows else "step"] += ns
            else:
                own_ns = ns * self._prompt_rows.get(seq, 0) // max(prompt_rows, 1)
                account.pending["prompt"] += own_ns
                account.pending["others"] += ns - own_ns

    def _add_new_step(
        self, account: Account, token: Token, frame: frames.Sampled, gap: dict[str, int]
    ) -> None:
        pending, account.draft_row_ns = account.pending, 0
        token.batch = frame.batch if frame.batch > 1 else None
        if "step" not in pending and "step_with_prompt" not in pending:
            token.step_us = gap["decode"] // 1000
            if frame.batch == 1:
                self._plain_steps.append([gap["decode"], frame.pos])
            return
        plain_ns, drafts = self._plain_step_ns(frame.pos), self._draft_rows.get(frame.seq, 0)
        account.proposed += drafts
        account.plain_step_ns = plain_ns
        step_ns = pending.pop("step", 0)
        if shared_ns := pending.pop("step_with_prompt", 0):
            own_ns = min(plain_ns or 0, shared_ns)
            step_ns += own_ns
            stall_ns = shared_ns - own_ns + gap.pop("drafting")  # A draft model reads prompts too.
            gap["others"] += stall_ns
            self._add_stall(account, token, stall_ns)
        elif drafts:
            plain_ns = plain_ns * frame.batch if plain_ns else step_ns // (drafts + 1)
            account.draft_row_ns = max(step_ns - plain_ns, 0) // drafts
            step_ns -= drafts * account.draft_row_ns
            gap["drafting"] += drafts * account.draft_row_ns
        gap["decode"] += step_ns

    def _plain_step_ns(self, pos: int) -> int | None:
        """What a step of one row takes at this position, judged by recent ones nearby."""
        near = [ns for ns, at in self._plain_steps if pos <= max(_SHORT_CONTEXT, 1.5 * at)]
        return statistics.median_low(near) if near else None

    def _add_stall(self, account: Account, token: Token, ns: int) -> None:
        if ns >= _SHORTEST_STALL_NS and len(account.stalls) < _MOST_STALLS:
            account.stalls.append(Stall(token_index=token.index, ms=ns / 1e6))


def _name_the_cause(token: Token, gap: dict[Any, int], gap_ns: int) -> None:
    if 2 * gap.get("decode", 0) < gap_ns:
        parts = {part: gap[part] for part in TIME_PARTS if part in gap}
        parts["server"] = gap_ns - sum(parts.values())
        largest = max(parts, key=parts.__getitem__)
        token.slowed_by = None if largest == "decode" else largest
