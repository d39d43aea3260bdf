"""One file for each format of log."""

from npast.sources.logs.formats.kobold import KoboldLog
from npast.sources.logs.formats.llama_cli import CliLog
from npast.sources.logs.formats.llama_server.log import ServerLog
from npast.sources.logs.formats.lm_studio import LmStudioLog
from npast.sources.logs.formats.ollama import OllamaLog
from npast.sources.logs.formats.ollama_saved import OllamaResponses
from npast.sources.logs.formats.python import PythonLog
from npast.sources.logs.formats.saved import SavedResponses
from npast.sources.logs.formats.webui import WebUiLog
from npast.sources.logs.program import LogFormat

# A line goes to the first that takes it, so a front end stands before the engine inside it.
FORMATS: tuple[type[LogFormat], ...] = (
    LmStudioLog,
    OllamaLog,
    ServerLog,
    KoboldLog,
    CliLog,
    PythonLog,
    WebUiLog,
    OllamaResponses,
    SavedResponses,
)
