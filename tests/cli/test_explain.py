import gzip
import json
import subprocess

import pytest
from msgspec.structs import replace

from npast.analysis.findings import diagnose
from npast.record import Failure, to_json
from tests.sources.logs.reading import FIXTURES
from tests.support.fast_model import fast_model
from tests.support.llama_server import llama_server
from tests.support.processes import NPAST, npast
from tests.support.records import make_generation, make_token
from tests.support.servers import call

LEAKY = make_generation(
    model="a|b<img>@someone",
    tokens=[
        make_token(n, text=text) for n, text in enumerate(["secret ```", "<|im_", "end|>", "x"])
    ],
    error=Failure(type="server_error", message="secret"),
)


def test_it_reads_standard_input_and_stores_and_sends_nothing(db, otlp):
    done = npast("explain", input=FIXTURES["server-quiet.log"], env={"NPAST_DB": str(db)})
    assert (done.returncode, db.exists(), otlp.spans) == (0, False, [])
    for said in ("6,200 in", "! client_gave_up", "cache_miss (1)", "next time: `npast run"):
        assert said in done.stdout


QUIET = FIXTURES["server-quiet.log"]
SAVED = {
    "by Windows PowerShell": QUIET.replace("\n", "\r\n").encode("utf-16"),
    "with a UTF-8 mark": QUIET.encode("utf-8-sig"),
    "rotated": gzip.compress(QUIET.encode()),
    "rotated, by PowerShell": gzip.compress(QUIET.encode("utf-16")),
    "rotated by truncation": bytes(64) + b"\n" + QUIET.encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, way):
    clean = npast("explain", input=QUIET).stdout.partition("\n- ")[0]
    (tmp_path / "log").write_bytes(SAVED[way])
    piped = subprocess.run([*NPAST, "explain"], input=SAVED[way], capture_output=True)
    assert piped.stdout.decode() == npast("explain", tmp_path / "log").stdout
    assert ("6,200 in" in clean, piped.stdout.decode().startswith(clean)) == (True, True)


@pytest.mark.parametrize(
    "save", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_a_file_that_is_cut_short_gives_what_came_before_and_says_so(tmp_path, save):
    (tmp_path / "log").write_bytes(save(QUIET + "Another program's line\n" * 50_000)[:-9])
    done = npast("explain", tmp_path / "log")
    assert (done.returncode, "cut short" in done.stderr) == (1, True)
    assert "6,200 in" in done.stdout


def test_a_start_up_is_explained_and_other_text_is_an_error(tmp_path):
    done = npast("explain", input="warning: no usable GPU found\n")
    assert (done.returncode, "cpu_fallback" in done.stdout) == (0, True)
    done = npast("explain", input="Dear diary\n")
    assert (done.returncode, "standard input: it is in no format" in done.stderr) == (1, True)
    assert "No such file" in npast("explain", tmp_path / "absent").stderr


@pytest.mark.parametrize(
    ("flags", "quoted"),
    [("--markdown", False), ("--markdown --content", True), ("", True), ("--no-content", False)],
)
def test_a_report_quotes_only_when_asked(flags, quoted):
    text = to_json(replace(LEAKY, findings=diagnose(LEAKY))).decode()
    assert ("secret" in npast("explain", *flags.split(), input=text).stdout) == quoted


def test_markdown_is_short_and_what_the_log_holds_stays_text():
    text = to_json(LEAKY).decode() + "\n" + FIXTURES["kobold-summaries.txt"] * 200
    report = npast("explain", "--markdown", input=text).stdout
    assert len(report.splitlines()) < 50
    assert "**length_cutoff**, in 200 requests" in report
    assert r"a\|b\<img\>\@someone" in report
    quoting = npast("explain", "--markdown", "--content", input=to_json(LEAKY).decode()).stdout
    assert "````text\nsecret ```" in quoting


def test_a_changed_system_prompt_is_a_cache_miss_in_a_verbose_log():
    def chat(system):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
        call(f"{server.url}/v1/chat/completions", {"messages": messages, "max_tokens": 1})

    rules = " ".join(f"Rule {n} is {7 * n}." for n in range(150))
    with llama_server(fast_model(), "-fa", "on", "-np", 1, "-v") as server:
        for system in (f"Be kind. {rules}", f"Be brief. {rules}", "Another. " * 300):
            chat(system)
    found = json.loads(npast("explain", "--json", input=server.output).stdout)
    assert [one["findings"] for one in found["generations"]] == [[], ["cache_miss"], []]
    assert found["findings"][0]["evidence"]["unchanged"] > 1000
