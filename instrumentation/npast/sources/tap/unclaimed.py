"""Record the tasks that no request claims: a terminal program's, or those that bypassed npast."""

from msgspec.structs import replace

from npast.pipeline.recorder import Recorder
from npast.protocol.llama_server.answer import Answer
from npast.protocol.settings import read_settings
from npast.record import Generation
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.tasks import EngineTask

# Nothing but silence marks the end of an answer that stops short of its end token.
_SILENT_NS = 10_000_000_000
_NO_REQUEST = "No request that npast saw claims these tokens, so its settings are not known."
_NO_ENDING = "The engine does not say why this answer ended."


class UnclaimedRecording:
    """Records one task, which must have a token already."""

    def __init__(
        self, task: EngineTask, engine: TappedProcess, recorder: Recorder, terminal: bool
    ) -> None:
        self._task, self._engine = task, engine
        facts, began_ns = engine.facts, task.batches[0][0] if task.batches else task.prompted_ns
        generation = Generation(
            capture="engine",
            engine="llama-cli" if terminal else "llama-server",
            model=facts.name,
            prob_kind="raw",
            start_ns=task.epoch_ns + began_ns,
            runtime=replace(facts.runtime),
        )
        if terminal:
            read_settings(facts.defaults, generation.settings)
        else:
            generation.notes.append(_NO_REQUEST)
        filling.describe(generation, engine.reader.tasks.model)
        self._claim = Claim(Answer(generation), SentRequest(began_ns, task.epoch_ns), task=task)
        self._recording = recorder.start(generation, {})

    def follow(self, now_ns: int) -> bool:
        """Bring the record up to date, and return whether the task is still running."""
        task, tasks, answer = self._task, self._engine.reader.tasks, self._claim.answer
        filling.follow(self._claim, tasks.vocabulary)
        silent = now_ns > task.sampled_ns(-1) + _SILENT_NS and tasks.is_over(task, now_ns)
        if not (silent or task.superseded or task.tokens[-1].id in tasks.vocabulary.ends):
            return True
        answer.final = True
        filling.complete(self._claim, tasks.vocabulary)
        if not (known := answer.generation.finish_reason):
            answer.generation.notes.append(_NO_ENDING)
        self._recording.finish("interrupted" if task.cut and not known else "ok")
        return False
