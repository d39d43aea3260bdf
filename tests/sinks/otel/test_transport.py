"""Both protocols follow the `OTEL_*` variables, and every loss is counted."""

import subprocess
import time
from types import SimpleNamespace

import pytest

from npast.errors import UserError
from npast.pipeline import health
from npast.sinks.otel import transport
from tests.support.processes import free_port
from tests.support.records import make_generation

LOST = ("otlp", "spans")


@pytest.fixture
def setting(monkeypatch):
    return lambda name, value: monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_BACKOFF", 0.001)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """One self-signed certificate, for both ends."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return SimpleNamespace(key=folder / "key", certificate=folder / "certificate")


def test_headers_are_sent_and_those_for_traces_win(send, receiver, setting):
    setting("HEADERS", "x-tenant=blue,authorization=Bearer%20key")
    send(make_generation())
    setting("TRACES_HEADERS", "x-tenant=red")
    send(make_generation())
    seen = [(sent["x-tenant"], sent.get("authorization")) for sent in receiver.headers]
    assert seen == [("blue", "Bearer key"), ("red", None)]


@pytest.mark.parametrize("name", ["gzip", "deflate"])
def test_compression(send, receiver, setting, name):
    setting("COMPRESSION", name)
    send(make_generation())
    assert len(receiver.events("token")) == 3
    if "OTEL_EXPORTER_OTLP_PROTOCOL" not in receiver.env:  # gRPC keeps its header to itself.
        assert receiver.headers[0]["content-encoding"] == name


def test_only_the_general_endpoint_gets_the_path_added(send, otlp, setting):
    setting("ENDPOINT", f"{otlp.url}/tenant/")
    send(make_generation())
    assert otlp.path == "/tenant/v1/traces"
    setting("TRACES_ENDPOINT", f"{otlp.url}/exact")
    send(make_generation())
    assert otlp.path == "/exact"


def test_the_environments_proxy_is_used(send, otlp, setting, monkeypatch):
    endpoint = f"http://127.0.0.1:{free_port()}"
    setting("ENDPOINT", endpoint)
    monkeypatch.setenv("http_proxy", otlp.url)
    monkeypatch.setenv("no_proxy", "other.invalid")
    monkeypatch.delenv("NO_PROXY", raising=False)
    send(make_generation())
    assert otlp.path == f"{endpoint}/v1/traces"


@pytest.mark.parametrize("left_out", [None, "CERTIFICATE", "CLIENT"])
def test_mutual_tls(send, make_receiver, tls, setting, monkeypatch, left_out):
    if left_out != "CERTIFICATE":
        setting("CERTIFICATE", tls.certificate)
    if left_out != "CLIENT":
        setting("CLIENT_CERTIFICATE", tls.certificate)
        setting("CLIENT_KEY", tls.key)
    with make_receiver(tls) as receiver:
        for name, value in receiver.env.items():
            monkeypatch.setenv(name, value)
        send(make_generation())
    assert (len(receiver.spans), health.dropped()) == ((0, {LOST: 1}) if left_out else (1, {}))


def test_a_passing_fault_is_retried_and_a_lasting_one_is_not(send, receiver):
    receiver.script = [503, 503]
    send(make_generation())
    assert (len(receiver.spans), health.dropped()) == (1, {})
    receiver.script = [401]
    send(make_generation())
    assert (len(receiver.spans), health.dropped()) == (1, {LOST: 1})


def test_a_retry_that_runs_out_of_time_reports_the_refusal_before_it(setting):
    refusals = [transport.Undelivered("answered 429", transient=True)]

    def post(request, timeout):
        if refusals:
            raise refusals.pop()
        time.sleep(timeout)
        raise transport.Undelivered("did not answer in time")

    setting("TIMEOUT", 0.2)
    with pytest.raises(transport.Undelivered, match="429"):
        transport.Transport(SimpleNamespace(post=post)).send(b"")


def test_a_partial_success_counts_what_was_rejected(send, receiver, caplog):
    receiver.rejected = 1
    send(make_generation())
    assert health.dropped() == {LOST: 1}
    assert "rejected part of a batch" in caplog.text


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_a_loss_and_is_not_followed(send, otlp, caplog, status):
    otlp.script = [status]
    send(make_generation())
    assert (otlp.spans, health.dropped()) == ([], {LOST: 1})
    assert f"answered {status}, a redirect" in caplog.text


def test_a_credential_provider_makes_the_session(send, otlp, monkeypatch, tmp_path):
    (tmp_path / "signer.py").write_text(
        "import requests\n"
        "def session():\n"
        "    made = requests.Session()\n"
        "    made.headers['x-signed'] = 'yes'\n"
        "    return made\n"
    )
    (about := tmp_path / "signer-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: signer\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nsigner = signer:session\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "signer")
    send(make_generation())
    assert otlp.headers[0]["x-signed"] == "yes"


@pytest.mark.parametrize("name", ["PROTOCOL", "ENDPOINT", "CERTIFICATE"])
def test_a_setting_that_cannot_work_is_refused_by_name(send, setting, otlp, name):
    setting("ENDPOINT", otlp.url.replace("http", "https"))
    setting(name, "pigeon")
    with pytest.raises(UserError, match=f"OTEL_EXPORTER_OTLP_{name}"):
        send()


@pytest.mark.parametrize("name", ["TIMEOUT", "COMPRESSION"])
def test_one_that_has_a_default_is_ignored_with_a_warning(send, setting, otlp, caplog, name):
    setting(name, "pigeon")
    send(make_generation())
    assert len(otlp.spans) == 1
    assert f"OTEL_EXPORTER_OTLP_{name} is ignored" in caplog.text
