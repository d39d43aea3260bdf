from hypothesis import given
from hypothesis import strategies as st

from npast.pipeline.redact import safe_part
from npast.protocol.settings import read_reported_settings, read_settings
from npast.record import Settings, to_json

SECRET = "hunter2"
VALUES = st.recursive(
    st.sampled_from([SECRET, "top_k", None, True, 0, -1, 0.5, 2**70, float("nan")]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([SECRET, "id", "scale", "type"]), inner, max_size=3)
    ),
    max_leaves=6,
)


def read(engine=None, **values):
    read_settings(values, settings := Settings(), engine)
    return settings


@given(VALUES)
def test_no_string_of_a_request_gets_into_a_safe_field(value):
    names = (*Settings.__struct_fields__, "json_schema", "response_format")
    assert SECRET.encode() not in to_json(safe_part(read(**dict.fromkeys(names, value))))


def test_samplers_go_by_one_name_however_they_are_spelled():
    expected = ("top_k", "top_p", "temperature")
    assert read(samplers="kpt").samplers == expected
    assert read(samplers=["top-k", "nucleus", "unknown", "temp"]).samplers == expected


def test_each_engine_reads_its_own_names_and_its_own_zero():
    assert read("llama-server", rep_pen=2).repeat_penalty is None
    assert read(rep_pen=2).repeat_penalty == 2
    assert read("llama-server", n_predict=0, max_tokens=9).max_tokens == 0
    assert read("llama-cpp-python", max_tokens=0).max_tokens is None


def test_a_bias_is_the_same_in_either_form():
    one, same, other = ({"5": 1, "6": 2}, [[6, 2.0], [5, 1]], [[6, 2], [5, 3]])
    digests = [read(logit_bias=bias).logit_bias_digest for bias in (one, same, other)]
    assert digests[0] == digests[1] != digests[2]


def test_the_servers_report_does_not_undo_a_seed_that_was_drawn():
    read_reported_settings({"seed": 0xFFFF_FFFF}, settings := Settings(seed=7))
    assert settings.seed == 7
