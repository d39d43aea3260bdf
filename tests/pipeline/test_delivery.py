"""Records that are not generations reach the sinks that ask for them."""

import pytest
from msgspec import Struct

from npast.pipeline.delivery import Delivery
from npast.pipeline.messages import Whole
from npast.pipeline.sink import Sink
from npast.record import LoadedModel
from npast.record.safe import Safe


class Note(Struct):
    count: Safe[int]
    text: str | None = None


class Taker(Sink):
    def __init__(self, *takes):
        self.takes, self.taken = takes, []

    def take(self, record):
        self.taken.append(record)


@pytest.mark.parametrize(("content", "seen"), [(True, Note(1, "private")), (False, Note(1))])
def test_a_record_goes_to_the_sinks_that_take_its_type_and_is_redacted(content, seen):
    sinks, model = (Taker(Note), Taker(LoadedModel, Note), Taker()), LoadedModel(name="m")
    delivery = Delivery(sinks, content, archive=None, later=None)
    delivery.handle([Whole(model), Whole(Note(1, "private"))])
    assert [sink.taken for sink in sinks] == [[seen], [model, seen], []]
