"""llama-server's three styles of log line, read into one."""

import re
from typing import NamedTuple

from npast.protocol.json_access import Json, first_natural, string
from npast.record import RequestPart
from npast.sources.logs.draft import numbers
from npast.sources.logs.json_values import fields_in

# Since late 2024. The function's name is cut to fit, and changes from build to build.
_SLOT = re.compile(r"slot +[\w()]+: id +(\d{1,5}) \| task (-?\d{1,9}) \| ?", re.ASCII)
_SERVER = re.compile(r"srv +[\w()]+: ", re.ASCII)
# Mid-2024.
_FIELDS = re.compile(r"(?:INFO|VERB|WARN|ERR) \[[ \w()]*\] (.*?) \| (?=\w+=)", re.ASCII)
# 2023.
_PLAIN = re.compile(r"slot (\d{1,5}) ?:? ", re.ASCII)
_PLAIN_TASK = re.compile(r"\[task id: (\d{1,9})\]", re.ASCII)
_FIRST_POSITION = re.compile(r"\[(\d{1,9}), end\)", re.ASCII)
_IGNORED_PART = re.compile(
    r"(?:llama_grammar_\w+: )?(failed to parse grammar)\s*$"
    r"|srv +\w+: unsupported Responses tool type '\w{0,60}' skipped\s*$",
    re.ASCII,
)


class LogEvent(NamedTuple):
    message: str
    slot: int | None = None
    task: int | None = None
    fields: Json | None = None  # Without them, they are in the message.

    def values(self) -> Json:
        if self.fields is not None:
            return self.fields
        values = numbers(self.message[:400])
        if first := _FIRST_POSITION.search(self.message, 0, 100):
            values["p0"] = int(first[1])
        if ", id=" in self.message[:40]:
            values["id"] = True
        return values


def ignored_part(text: str) -> RequestPart | None:
    """Read a line in which the server leaves out a part of a request, and goes on."""
    found = _IGNORED_PART.match(text)
    return found and ("grammar" if found[1] else "tools")


def slot_context(values: Json) -> int | None:
    return first_natural(values.get("n_ctx_slot"), values.get("n_ctx"))


def from_text(text: str) -> LogEvent | None:
    if found := _SLOT.match(text):
        task = int(found[2])
        return LogEvent(text[found.end() :].lstrip(), int(found[1]), task if task >= 0 else None)
    if found := _SERVER.match(text):
        return LogEvent(text[found.end() :])
    if found := _FIELDS.match(text):
        return from_fields(fields_in(text[found.end() :]) | {"msg": found[1]})
    if found := _PLAIN.match(text):
        task_id = _PLAIN_TASK.search(text, 0, 100)
        return LogEvent(text[found.end() :], int(found[1]), task_id and int(task_id[1]))
    return None


def from_fields(fields: Json) -> LogEvent | None:
    if (message := string(fields.get("msg") or fields.get("message"))) is None:
        return None
    slot = first_natural(fields.get("id_slot"), fields.get("slot_id"))
    return LogEvent(
        message, slot, first_natural(fields.get("id_task"), fields.get("task_id")), fields
    )
