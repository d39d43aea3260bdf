"""The requests and responses that a verbose llama-server logs. They name no task."""

import re
from collections.abc import Callable, Iterable

from npast.protocol.json_access import Json, mapping, mappings, natural, string
from npast.protocol.llama_server.updates import read_updates
from npast.protocol.settings import read_settings
from npast.record import Generation
from npast.sources.logs.formats.llama_server.task import Task
from npast.sources.logs.formats.saved import SavedResponse
from npast.sources.logs.json_values import opens_json, values_in
from npast.sources.logs.lines import Line

# Parsing every chunk of every stream would take most of the time.
_ENDING = re.compile(r'"generation_settings"|"usage": ?\{|"finish_reason": ?"')


class Bodies:
    """Attaches each body to its task.

    `tasks` lists the candidates, the likeliest first. `orphan` makes a task for a body whose own
    lines were cut from the log.
    """

    def __init__(
        self, tasks: Callable[[], Iterable[Task]], orphan: Callable[[int | None, Line], Task]
    ) -> None:
        self._tasks = tasks
        self._orphan = orphan
        self._uncounted: SavedResponse | None = (
            None  # A stream whose counts come in a chunk of their own.
        )

    def request(self, text: str, line: Line) -> None:
        body = mapping(values_in(text)[0]) if opens_json(text) else {}
        prompt = string(body.get("prompt"))
        if prompt and not any(prompt == task.prompt_text for task in self._tasks()):
            generation = self._orphan(None, line).generation
            generation.prompt.text = prompt
            read_settings(body, generation.settings)

    def response(self, text: str, line: Line, all_tasks_known: bool) -> None:
        """Read a response. Unless `all_tasks_known`, its task may have been passed on already."""
        if opens_json(text) and _ENDING.search(text):
            value = values_in(text)[0]
            for body in mappings(value if isinstance(value, list) else [value]):
                if saved := self._read(body, line):
                    self._attach(saved, line, all_tasks_known)

    def _read(self, body: Json, line: Line) -> SavedResponse | None:
        updates = read_updates(body)
        if not updates or not updates[0].final or updates[0].error:
            return None
        saved, self._uncounted = self._uncounted, None
        if not saved or saved.generation.response_id != string(body.get("id")):
            saved = SavedResponse(Generation(capture="log"), line)
        saved.take(updates[0], body)
        if saved.answer.count is None and not saved.answer.details:
            self._uncounted = saved
            return None
        saved.close()
        return saved

    def _attach(self, saved: SavedResponse, line: Line, all_tasks_known: bool) -> None:
        other, details = saved.generation, saved.answer.details
        count = natural(details.get("tokens_predicted")) if details else saved.answer.count
        tasks = [task for task in self._tasks() if not task.closed]
        alike = [task for task in tasks if task.could_give(other, count)]
        task = next((task for task in alike if not task.response), None)
        if task is None:
            # With several answers to one prompt, the count can be that of them all.
            siblings = (t for t in tasks if t.generation.prompt.count == other.prompt.count)
            if not all_tasks_known or (not details and (alike or any(siblings))):
                return
            task = self._orphan(other.slot, line)
            task.generation.timings = other.timings
            task.generation.prompt.cached = other.prompt.cached
        task.response = saved
        if (
            start_up := task.start_up
        ):  # Where the log's start was cut off, this is all that it says.
            start_up.facts.n_ctx = start_up.facts.n_ctx or other.runtime.n_ctx
            start_up.model = start_up.model or other.model
