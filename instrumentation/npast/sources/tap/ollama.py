"""Ollama in front of a tapped llama-server. It passes on no tag, so a task is known by evidence."""

from npast.protocol.llama_server.updates import Update
from npast.sources.http.exchange import Exchange
from npast.sources.http.ollama.exchange import OllamaTokens
from npast.sources.tap import filling
from npast.sources.tap.claims import Claim, SentRequest
from npast.sources.tap.engines import TappedProcess
from npast.sources.tap.evidence import Agreement, agreement, has_its_counts, spell_out
from npast.sources.tap.tap import Tap
from npast.sources.tap.tasks import EngineTask

_NOT_FOUND = "Ollama answered for a model without a task that the tap saw"


class TappedOllamaTokens(OllamaTokens):
    """Its own task is among those that begin while it is open. If others fit its response as well,
    it keeps what they share. Until the tap has shown that it sees the model, the tokens come from
    the response, and the tasks only show whether it does."""

    def __init__(self, exchange: Exchange, tap: Tap, is_tapped: bool) -> None:
        super().__init__(exchange)
        self.is_tapped = is_tapped
        self._name = self._request.dialect.model_key(self._request.model)
        self._tap = tap
        sent = SentRequest(self._request.sent_ns, exchange.epoch_ns)
        self._claim = Claim(exchange.answers[0], sent)
        self._tasks: dict[EngineTask, TappedProcess] = {}
        tap.onlookers[self] = self._tasks

    def updated(self, index: int, update: Update, time_ns: int) -> None:
        if not self.is_tapped:
            super().updated(index, update, time_ns)

    def closed(self) -> None:
        self._claim.request.ended_ns = self._exchange.ended_ns
        del self._tap.onlookers[self]

    async def complete(self) -> None:
        claim, answer = self._claim, self._claim.answer
        fitting: dict[EngineTask, TappedProcess] = {
            t: e for t, e in self._tasks.items() if self._fits(t)
        }
        if fitting:
            self._tap.unseen_models.discard(self._name)
        elif answer.count and self.is_tapped:
            self._tap.give_up_on(self._name, _NOT_FOUND)
        if not self.is_tapped or len(set(fitting.values())) != 1:
            await super().complete()
            return
        claim.candidates, claim.has_a_task = list(fitting), True
        claim.task = claim.candidates[0] if len(fitting) == 1 else None
        engine = fitting[claim.candidates[0]]
        reader = engine.reader
        tasks = reader.tasks
        # Ollama reports a load time for every request, which would explain every lost cache.
        waited_ns = reader.loaded.time_ns - claim.request.sent_ns if reader.loaded else 0
        answer.generation.timings.load_ms = waited_ns / 1e6 if waited_ns > 0 else None
        answer.generation.capture, answer.generation.prob_kind = "engine", "raw"
        filling.describe(answer.generation, tasks.model)
        filling.complete(claim, tasks.vocabulary)
        engine.add_limits(answer.generation, None)

    def _fits(self, task: EngineTask) -> bool:
        answer = self._claim.answer
        same_length = task.has_media or answer.prompt_count in (None, len(task.prompt) // 4)
        if not (answer.begun and same_length and self._claim.was_open_for(task)):
            return False
        return (
            has_its_counts(answer, task)
            and agreement(answer, spell_out(task.tokens[: answer.count])) is not Agreement.NO
        )
