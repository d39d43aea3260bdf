"""Gather the tap's frames into runs: one prompt each, and the tokens that were sampled for it."""

from dataclasses import dataclass, field

from npast.protocol import frames
from npast.record import Shift, Token, alternative, sampled_token

_QUIET_NS = 1_000_000_000


@dataclass(eq=False)
class Run:
    prompt: bytes  # Ids, as 32-bit integers.
    prompted_ns: int
    slot: int | None = None
    cached: int | None = None
    began_ns: int | None = None  # When its prompt's first batch went in.
    tokens: list[Token] = field(default_factory=list)
    # With drafts, one step samples several tokens, and the answer may end before the last.
    certain: int = 0
    shifts: list[Shift] = field(default_factory=list)
    superseded: bool = False  # No more tokens will be seen.
    step: int = -1

    def is_over(self, now_ns: int) -> bool:
        """The server does not announce an end, so silence has to do."""
        times = [token.time_ns or 0 for token in self.tokens[-2:]] or [self.prompted_ns]
        return self.superseded or now_ns - times[-1] > max(_QUIET_NS, 5 * (times[-1] - times[0]))


class Runs:
    def __init__(self) -> None:
        self.model: frames.Model | None = None
        self.vocabulary = frames.Vocabulary()
        self._by_chain: dict[int, Run] = {}
        self._by_seq: dict[int, Run] = {}
        # For a context's sequence, since its last token: the first position, the time, the next.
        self._decoded: dict[tuple[int, int], tuple[int, int, int]] = {}
        self._shifted: dict[int, frames.Shifted] = {}
        self._step = 0

    def add(self, frame: frames.Frame) -> Run | None:
        """The run that this frame begins, if any."""
        match frame:
            case frames.Sampled():
                self._sampled(frame)
            case frames.Decode(time_ns, context, stretches):
                self._step += 1
                for seq, first, count in stretches:
                    earlier = self._decoded.get((context, seq))
                    start = earlier[:2] if earlier and earlier[2] == first else (first, time_ns)
                    self._decoded[context, seq] = (*start, first + count)
            case frames.Prompted(time_ns, chain, ids):
                self._by_chain[chain] = Run(ids, time_ns)
                return self._by_chain[chain]
            case frames.Shifted():
                self._shifted[frame.seq] = frame
            case frames.Freed(chain):
                self._by_chain.pop(chain, None)
            case frames.Model():
                self.model, self.vocabulary = frame, frame.vocabulary
            case frames.Loss():
                # A lost frame may have begun another run, so what follows could be anyone's.
                for run in (*self._by_chain.values(), *self._by_seq.values()):
                    run.superseded = True
                for table in (self._by_chain, self._by_seq, self._decoded, self._shifted):
                    table.clear()
        return None

    def _sampled(self, frame: frames.Sampled) -> None:
        decoded = self._decoded.pop((frame.context, frame.seq), None)
        shifted = self._shifted.pop(frame.seq, None)
        # After rolling drafts back, the server goes on with a copy of the sampler.
        run = self._by_chain.get(frame.chain) or self._by_seq.get(frame.seq)
        if run is None:
            return
        # With n > 1, every answer's first token comes from the first one's row and sequence.
        if decoded or frame.seq not in self._by_seq:
            if (earlier := self._by_seq.get(frame.seq, run)) is not run:
                earlier.superseded = True
            self._by_seq[frame.seq], run.slot = run, frame.seq
        tokens, n_past = run.tokens, frame.pos + 1
        if not tokens:
            run.cached, run.began_ns = decoded[:2] if decoded else (None, run.prompted_ns)
        elif shifted and shifted.by < 0 and n_past == (tokens[-1].n_past or 0) + 1 + shifted.by:
            kept, discarded = shifted.start + shifted.by, -shifted.by
            run.shifts.append(
                Shift(
                    token_index=len(tokens), kept=kept, discarded=discarded, time_ns=frame.time_ns
                )
            )
        elif (repeated := (tokens[-1].n_past or 0) + 1 - n_past) > 0:
            # Rolled back and sampled again. What was already passed on stays.
            if len(tokens) - repeated < run.certain:
                run.step = self._step
                return
            del tokens[-repeated:]
        tokens.append(self._token(frame, len(tokens)))
        if run.step != self._step:
            run.step, run.certain = self._step, len(tokens)

    def _token(self, frame: frames.Sampled, index: int) -> Token:
        pieces = self.vocabulary
        token = sampled_token(pieces[frame.id], index, frame.pos + 1, frame.time_ns)
        if frame.measures and frame.measures[0]:
            _, token.rank, token.prob, token.entropy = frame.measures
            token.top = tuple([alternative(pieces[id], prob) for id, prob in frame.top])
        elif frame.measures:
            token.non_finite = True
        return token
