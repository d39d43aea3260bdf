import pytest

from npast.record.markers import FAMILIES, HARMONY, last_question


@pytest.mark.parametrize("family", [*FAMILIES, HARMONY], ids=lambda family: family.name)
def test_the_last_question_is_found_in_every_family(family):
    end = "".join(family.ends[:1])
    turn = f"{family.question}\n{{}}{end}\n{family.answer}"
    assert last_question(f"{turn.format('One?')} Yes.{end}{turn.format('Two?')}") == "Two?"


def test_a_plain_prompt_has_no_question():
    assert last_question("Once upon a time") is None
