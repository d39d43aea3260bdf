"""What the store says of its requests over time."""

from npast.record import Stall
from npast.store.summary import Step
from tests.support.records import START_NS, make_generation, make_token, store_all


def ids(activity):
    return "".join(request.id for request in activity.requests)


def test_pages_go_by_time_and_what_is_new_goes_by_arrival(db):
    starts = {"c": START_NS + 3, "a": START_NS + 1, "x": None, "b": START_NS + 2}
    made = [make_generation(id=id, start_ns=ns, end_ns=None) for id, ns in starts.items()]
    store = store_all(db, made)
    first, rest = store.activity(2), store.activity(2, until_ns=START_NS + 2)
    assert (ids(first), first.more, first.last_seq, first.untimed) == ("cb", True, 4, 1)
    assert (ids(rest), rest.more) == ("a", False)
    assert ids(store.activity(2, after=1)) == "ba"


def test_a_request_has_its_slot_and_its_longest_stalls_in_their_order(db):
    stalls = [Stall(token_index=index, ms=index / 100) for index in range(1, 41)]
    beyond = Stall(token_index=99, ms=1.0)
    store = store_all(db, [make_generation(41, slot=3, stalls=(beyond, *stalls))])
    (request,) = store.activity(1).requests
    assert (request.slot, len(request.stalled_ms)) == (3, 31)
    assert (request.stalled_ms[0], request.stalled_ms[-1]) == ((59.9, 0.1), (209.6, 0.4))


def test_the_steps_beside_an_answer_are_the_medians_of_its_models_nearest(db):
    def answer(id, step_us, **fields):
        times = [999_999, step_us - 1, 999_999, step_us]
        tokens = [make_token(index, step_us=us) for index, us in enumerate(times)]
        return make_generation(id=id, tokens=tokens, **fields)

    before = [answer("far", 100), answer("near", 200), make_generation()]
    after = [answer("other", 400, model="other"), answer("later", 500)]
    store = store_all(db, [*before, answer("own", 300), *after])
    assert store.steps_beside("own", 2) == [Step(200, 7, 1), Step(500, 7, 1)]
