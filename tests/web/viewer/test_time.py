"""Where a request's time went, and the server over time."""

import re

import pytest
from playwright.sync_api import expect

from npast.record import TIME_PARTS, Drafts, Finding, Pressure, Stall, TimeSpent, Timings
from npast.web.viewer.routes import MAX_ACTIVITY
from tests.support.processes import eventually, npast
from tests.support.records import START_NS, make_generation, make_token, store_all
from tests.support.servers import npast_server, open_request
from tests.support.slowness import answer, slow_server
from tests.web.viewer.steps import FRANCE, in_firefox_too, visit

HOSTILE = "<img src=x onerror=alert(1)>"
START_MS = START_NS // 10**6
TEN_SECONDS = f"server?to={START_MS + 10_000}&span=10000"
PAINTED = """(canvas, [x, y]) => {
    const box = canvas.getBoundingClientRect();
    const column = canvas.getContext("2d").getImageData(x - box.x, y - box.y - 16, 1, 32).data;
    return column.filter((value, at) => at % 4 === 3 && value > 127).length;
}"""


def request(id, start, admitted, times, prompt_count=4, each=lambda index: {}, **fields):
    """All times are in milliseconds from `START_NS`. `each` gives more fields of a token."""
    tokens = [
        make_token(index, prompt_count, time_ns=START_NS + ms * 10**6, **each(index))
        for index, ms in enumerate(times)
    ]
    return make_generation(
        id=id,
        tokens=tokens,
        start_ns=START_NS + start * 10**6,
        admitted_ns=START_NS + admitted * 10**6,
        end_ns=tokens[-1].time_ns,
        timings=Timings(
            queue_ms=admitted - start,
            prompt_ms=times[0] - admitted,
            predict_ms=times[-1] - times[0],
        ),
        **fields,
    )


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A server of two slots, on which one prompt stalled an answer and a third request waited."""
    causes = {10: "others", 15: "sampling"}
    stalled = request(
        "stalled",
        0,
        0,
        [*range(1000, 3000, 200), *range(6000, 8000, 200)],
        each=lambda index: {"step_us": 200_000, "batch": 2, "slowed_by": causes.get(index)},
        slot=0,
        time_spent=TimeSpent(prompt=1000, decode=3600, sampling=150, others=3000, server=50),
        stalls=(Stall(token_index=10, ms=3000, other="long"),),
        drafts=Drafts(proposed=1480, accepted=12),
        sampler_ms={"top-k": 10, HOSTILE: 140},
        pressure=Pressure(core_wait_ms=1200),
        findings=[Finding(code="held_up", message="", remedy="", other="long")],
    )

    def stepping(id, start, admitted, times, prompt_count, batch, **fields):
        step = {"step_us": 50_000 + prompt_count * 10, "batch": batch}
        spent = TimeSpent(queue=admitted - start, prompt=times[0] - admitted, decode=1000)
        return request(
            id, start, admitted, times, prompt_count, lambda _: step, time_spent=spent, **fields
        )

    others = [
        stepping("long", 3000, 3000, range(6000, 9001, 100), 8000, 2, slot=1),
        stepping("waited", 4000, 7800, range(8500, 9501, 100), 100, None, slot=0, client=HOSTILE),
        request("old", 1000, 1000, [2000, 5000], model=HOSTILE),
        request("older", 500, 500, [2000, 4000], model=HOSTILE),
        make_generation(id="untimed", start_ns=None, end_ns=None),
        make_generation(id="every", model="m", start_ns=1, end_ns=2, tokens=[]),
    ]
    others[-1].time_spent = TimeSpent(**dict.fromkeys(TIME_PARTS, 100))
    db = tmp_path_factory.mktemp("time") / "npast.db"
    store_all(db, [stalled, *others])
    with npast_server("ui", db=db) as server:
        yield server


def point(page, lane, seconds, down=0.5):
    """Where a moment of `TEN_SECONDS` is in a lane."""
    row = page.locator(".names li", has_text=lane).bounding_box()
    plot = page.locator(".lanes .u-over").bounding_box()
    return plot["x"] + plot["width"] * seconds / 10, row["y"] + row["height"] * down


@in_firefox_too
def test_one_bar_has_the_parts_and_a_stall_opens_the_request_that_caused_it(page, busy):
    visit(page, busy, "g/stalled")
    account = page.get_by_role("region", name="Time")
    expect(account.locator(".key > span")).to_have_text(
        ["prompt 1.00 s", "decode 3.60 s", "sampling 150 ms", "others 3.00 s", "server 50.0 ms"]
    )
    bar, others = (account.locator(f".parts .stack {part}") for part in ("", "[data-kind=others]"))
    share = others.bounding_box()["width"] / bar.bounding_box()["width"]
    assert share == pytest.approx(3000 / 7800, abs=0.01)
    expect(account.locator("li")).to_have_text(
        [
            "From token 10 it stalled for 3.00 s, behind the prompt of long.",
            "Drafts: 12 accepted of 1,480 proposed.",
            f"Samplers: {HOSTILE} 140 ms, top-k 10.0 ms.",
            "Within these parts, the engine waited 1.20 s for a core.",
        ]
    )
    expect(page.get_by_role("link", name="The other request")).to_have_attribute(
        "href", "/npast/g/long"
    )
    gaps = account.locator(".gaps > *")
    kinds = gaps.evaluate_all("gaps => gaps.map(gap => gap.dataset.kind)")
    assert kinds == ["decode", "others", "decode", "sampling", "decode"]
    gaps.nth(3).click()
    expect(page.locator(".inspector")).to_contain_text("slowed bysamplingstep200 msbatch2")
    gaps.nth(1).click()
    expect(page).to_have_url(re.compile("/npast/g/long$"))


def test_a_real_stall_leads_to_the_real_prompt(page, tmp_path):
    with slow_server(tmp_path) as server:
        record = answer(server, prompt=5000)
        visit(page, server, f"g/{record.id}")
        expect(page.locator(".steps")).to_contain_text("A typical step of the model took")
        page.locator(".gaps a").first.click()
        expect(page.locator(".figures")).to_contain_text("Prompt5,000 tokens")


def test_parts_differ_in_pattern_or_in_lightness(page, busy):
    visit(page, busy, "g/every")
    parts = page.locator(".parts i")
    expect(parts).to_have_count(len(TIME_PARTS))
    looks = parts.evaluate_all(
        r"""parts => parts.map(part => getComputedStyle(part)).map(style => {
            const [r, g, b] = style.backgroundColor.match(/\d+/g);
            return style.backgroundImage + Math.round((0.3 * r + 0.59 * g + 0.11 * b) / 64);
        })"""
    )
    assert len(set(looks)) == len(TIME_PARTS)


def test_tokens_can_be_shaded_by_the_cause_of_their_gap(page, busy):
    tokens = visit(page, busy, "g/stalled")
    page.locator(".switch").get_by_text("cause").click()
    expect(page.locator(".legend [data-kind]")).to_have_text(["decode", "others", "sampling"])
    shades = tokens.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert shades[1] == shades[2]
    assert len({shades[0], shades[1], shades[10], shades[15]}) == 4
    page.locator(".switch").get_by_text("probability").click()
    expect(page.locator(".token[data-kind]")).to_have_count(0)


def test_a_step_is_plotted_beside_those_that_differ_in_one_thing_only(page, busy):
    visit(page, busy, "g/stalled")
    steps = page.locator(".steps")
    expect(steps).to_contain_text("took 200 ms, at n_past 14, in a batch of 2.")
    # Its own 19 steps. Then "long" has the same batch, and "waited" as short a context.
    for plot in ("n_past, in batches of 2", "batch's size"):
        figure = steps.locator("figure", has_text=plot)
        expect(figure.get_by_role("img", name="Plot of 20 step times")).to_be_visible()
    visit(page, busy, "g/waited")
    steps.get_by_text("with no other answer in its batch").click()
    expect(steps.get_by_role("img").first).to_have_accessible_name("Plot of 10 step times")


def test_a_record_without_an_account_shows_none(page, busy):
    expect(visit(page, busy, "g/old")).to_have_count(2)
    expect(page.locator(".account")).to_be_hidden()
    expect(page.get_by_role("radio", name="cause")).to_be_disabled()


def test_a_shared_file_has_the_account_and_no_link_to_another_request(page, busy, tmp_path):
    file = tmp_path / "shared.html"
    file.write_text(npast("show", "stalled", "--html", "--db", busy.db).stdout)
    page.goto(file.as_uri())
    expect(page.locator(".account")).to_contain_text("behind the prompt of another request.")
    expect(page.get_by_role("img", name="Plot of 19 step times")).to_have_count(2)
    expect(page.locator(":is(.account, .findings) a")).to_have_count(0)


@in_firefox_too
def test_each_slot_has_a_lane_and_a_click_opens_the_request(page, busy):
    visit(page, busy, TEN_SECONDS)
    expect(page.locator(".names li")).to_have_text(
        [HOSTILE, "Slot unknown", "test-model", "Slot 0", "Slot 1", "Waiting"]
    )
    expect(page.locator(".byline")).to_contain_text(re.compile("^5 requests.*1 without a time"))
    places = [("Slot 0", 0.5), ("Slot 0", 2.3), ("Waiting", 5.3), ("Slot 0", 4.3), ("Slot 1", 2.3)]
    canvas = page.locator(".lanes canvas")
    heights = [canvas.evaluate(PAINTED, list(point(page, *place))) for place in places]
    assert heights == pytest.approx([26, 15, 10, 5, 0], abs=1)

    for lane, seconds, down, said in (
        ("Slot unknown", 3, 0.25, "older "),
        ("Slot unknown", 3, 0.75, "old "),
        ("Slot 0", 4, 0.5, "stalled3.00 s"),
        ("Waiting", 5, 0.5, f"waited {HOSTILE}"),
    ):
        page.mouse.move(*point(page, lane, seconds, down))
        expect(page.locator(".tip")).to_contain_text(re.compile(re.escape(said)))
    page.mouse.click(*point(page, "Slot 1", 5))
    expect(page).to_have_url(re.compile("/npast/g/long$"))
    page.get_by_role("link", name="Meanwhile").click()
    expect(page.locator(".server .byline")).to_contain_text("5 requests in 12.0 s")


def test_it_zooms_and_moves_and_going_back_finds_the_same_view(page, busy):
    visit(page, busy, TEN_SECONDS)
    caption = page.locator(".server .byline")
    page.mouse.move(*point(page, "Slot 1", 6))
    page.mouse.down()
    page.mouse.move(*point(page, "Slot 1", 7), steps=3)
    page.mouse.up()
    expect(caption).to_contain_text(re.compile(r"^3 requests in (1\.00 s|99\d ms)"))
    page.mouse.wheel(0, -300)
    expect(caption).to_contain_text(re.compile(r"^3 requests in (49\d|50\d) ms"))
    page.mouse.click(*point(page, "Slot 0", 5))
    expect(page).to_have_url(re.compile("/npast/g/stalled$"))
    page.go_back()
    expect(caption).to_contain_text(re.compile(r"^3 requests in (49\d|50\d) ms"))
    for _ in range(6):
        page.get_by_role("button", name="Later").click()
    expect(caption).to_contain_text("2 requests")
    page.get_by_role("button", name="All").click()
    expect(caption).to_contain_text("6 requests")
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("server?to=x&span=-1", "g/stalled"):
        visit(page, busy, path)
        expect(page.locator("canvas").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_earlier_requests_are_read_when_the_view_reaches_them(page, ui, db):
    with ui() as server:
        visit(page, server, "server")
        expect(page.get_by_text("No request with a time")).to_be_visible()
        times = range(0, (MAX_ACTIVITY + 5) * 100, 100)
        store_all(db, (request(f"r{ms}", ms, ms, [ms + 50], slot=0) for ms in times))
        visit(page, server, f"server?to={START_MS + 280}&span=300")
        expect(page.locator(".byline")).to_contain_text("3 requests")
        page.get_by_role("button", name="All").click()
        expect(page.locator(".byline")).to_contain_text("10,005 requests")


def test_a_real_request_is_drawn_while_it_runs(page, server):
    visit(page, server, "server?span=200")
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "true")
    body = FRANCE | {"prompt": "1, 2,", "n_predict": 100_000, "ignore_eos": True, "stream": True}

    def says(text):
        def hover():
            page.mouse.move(*point(page, "Slot 0", 9))
            return text in page.locator(".tip").text_content()

        eventually(hover)

    with open_request(f"{server.url}/completion", body):
        id = server.newest(outcome="running").id
        says(f"{id} ")
        expect(page.locator(".tip .outcome")).to_have_text("running")
    says("cancelled")
