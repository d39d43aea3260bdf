"""Record the runs that no request claims: a terminal program's, or those that bypassed npast."""

from msgspec.structs import replace

from npast.pipeline.recorder import Recorder
from npast.protocol.llama_server.answer import Answer
from npast.protocol.settings import read_settings
from npast.record import Generation
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, Connection
from npast.sources.tap.engines import Engine
from npast.sources.tap.runs import Run

# Nothing but silence marks the end of an answer that stops short of its end token.
_SILENT_NS = 10_000_000_000
_NO_REQUEST = "No request that npast saw claims these tokens, so its settings are not known."
_NO_ENDING = "The engine does not say why this answer ended."


class Stray:
    """For a run that has tokens."""

    def __init__(self, run: Run, engine: Engine, recorder: Recorder, terminal: bool) -> None:
        self._run, self._engine = run, engine
        facts, began_ns = engine.facts, run.batches[0][0] if run.batches else run.prompted_ns
        generation = Generation(
            capture="engine",
            engine="llama-cli" if terminal else "llama-server",
            model=facts.name,
            prob_kind="raw",
            start_ns=run.epoch_ns + began_ns,
            runtime=replace(facts.runtime),
        )
        if terminal:
            read_settings(facts.defaults, generation.settings)
        else:
            generation.notes.append(_NO_REQUEST)
        filling.describe(generation, engine.reader.runs.model)
        self._claim = Claim(Answer(generation), Connection(began_ns, run.epoch_ns), run=run)
        self._recording = recorder.start(generation, {})

    def follow(self, now_ns: int) -> bool:
        """Whether it goes on."""
        run, runs, answer = self._run, self._engine.reader.runs, self._claim.answer
        filling.follow(self._claim, runs.vocabulary)
        silent = now_ns > run.sampled_ns(-1) + _SILENT_NS and runs.is_over(run, now_ns)
        if not (silent or run.superseded or run.tokens[-1].id in runs.vocabulary.ends):
            return True
        answer.final = True
        filling.complete(self._claim, runs.vocabulary)
        if not (known := answer.generation.finish_reason):
            answer.generation.notes.append(_NO_ENDING)
        self._recording.finish("interrupted" if run.cut and not known else "ok")
        return False
