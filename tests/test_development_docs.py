"""The examples that show how to extend npast work, and the files that they name exist."""

import re
from pathlib import Path

import npast
from npast.analysis import findings
from npast.pipeline.pipeline import LocalPipeline
from npast.pipeline.recorder import Recorder
from tests.support.records import MemorySink

PAGE = (Path(__file__).parents[1] / "docs/development.md").read_text()
SECTION = PAGE.partition("## Add a source")[2].partition("\n## ")[0]


def test_the_source_the_finding_and_the_sink_work_together(monkeypatch):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", SECTION, re.DOTALL):
        exec(example, names)
    monkeypatch.setattr(findings, "_CHECKS", (*findings._CHECKS, names["shouting"]))
    tally, memory = names["Tally"](), MemorySink()
    recorder = Recorder(LocalPipeline([tally, memory]))
    for prompt in ("GO AWAY", "do come in"):
        names["echo"](recorder, prompt)
    recorder.close()
    assert tally.tokens == 5
    assert [[finding.code for finding in g.findings] for g in memory.finished] == [["shouting"], []]


def test_the_files_to_read_exist():
    package, named = Path(npast.__file__).parent, re.findall(r"`(\S+\.py)`", SECTION)
    assert named
    assert [name for name in named if not (package / name).exists()] == []
