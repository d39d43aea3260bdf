"""llama-completion shows its sampler only what is new in a turn, and that a batch at a time."""

from array import array

from npast.protocol import frames


class TerminalContext:
    """Follows the one sequence of a terminal program, so that each prompt is all of its context."""

    def __init__(self) -> None:
        self._chain: int | None = None
        self._context = array("i")

    def complete(self, frame: frames.Frame) -> frames.Frame:
        match frame:
            case frames.Prompted():
                # Today's llama-cli is a server inside, with a new sampler for each whole prompt.
                if frame.chain != self._chain:
                    self._chain, self._context = frame.chain, array("i")
                self._context.frombytes(frame.ids)
                return frame._replace(ids=self._context.tobytes())
            case frames.Sampled():
                self._context.append(frame.id)
            case frames.Shifted(_, start, by) if by < 0:
                del self._context[start + by : start]
            case frames.Freed(chain) if chain == self._chain:
                self._chain = None
            case frames.FramesLost():
                self._chain = None
        return frame
