// The page of the server over time. The stretch in view lives in the address, so going back finds it again.

import { pageOf, poll, read, status } from "./api.js";
import { facts, fill, h } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { LaneChart } from "./lanechart.js";
import { layOut, moments } from "./lanes.js";
import { codeBadge } from "./rows.js";
import { visible } from "./spelling.js";
import { outcomeBadge } from "./summary.js";

const SHORTEST_MS = 10;
const LONGEST_MS = 4e12; // Enough for a log whose clock began in 1970.
// At first the page shows this many of the latest requests, but none from before a long pause.
const FIRST_REQUESTS = 50;
const PAUSE_MS = 600_000;
const MARGIN = 0.02;

/** The requests that have been read so far. */
class Requests {
  #byId = new Map();
  #after = null;
  #unreadBefore = -Infinity;
  #reading = false;

  /** Read what is new, and again what was running, unless `found` has it. Returns whether anything may have changed. */
  async readLatest(found) {
    found ??= await read("activity", { after: this.#after });
    if (found.more && this.#after != null) {
      // More has come than one answer holds, and no hole must stay.
      this.#after = null;
      return this.readLatest();
    }
    if (this.#after == null) this.#notePage(found);
    const changed = found.requests.length > 0 || this.running || found.untimed !== this.untimed;
    for (const [id, { seq }] of this.#byId) if (seq > (this.#after ?? 0)) this.#byId.delete(id);
    this.#after = found.requests.reduce((after, { seq, outcome }) => (outcome === "running" ? Math.min(after, seq - 1) : after), found.last_seq);
    this.running = this.#after < found.last_seq;
    if (changed) this.#add(found);
    return changed;
  }

  /** Read one more page if the store has unread requests from `from` on. Returns whether it did. */
  async readBackTo(from) {
    if (from >= this.#unreadBefore || this.#reading) return false;
    this.#reading = true;
    const found = await read("activity", { until_ms: Math.ceil(this.#unreadBefore) + 1 }).finally(() => (this.#reading = false));
    // If a whole page is of one millisecond, asking again would never get further.
    this.#notePage({ ...found, more: found.more && found.requests.some(({ id }) => !this.#byId.has(id)) });
    this.#add(found);
    return true;
  }

  #notePage({ more, requests }) {
    const last = requests.at(-1);
    this.#unreadBefore = more ? (last.start_ns || last.end_ns) / 1e6 : -Infinity;
  }

  #add({ requests, untimed, now_ms }) {
    for (const request of requests) this.#byId.set(request.id, request);
    this.untimed = untimed;
    this.models = layOut(this.#byId.values(), now_ms);
    this.times = Array.from(this.#byId.values(), (request) => moments(request, now_ms)).sort((a, b) => b.start - a.start);
    this.earliest = this.times.at(-1)?.start ?? now_ms;
    this.latest = this.times.reduce((latest, { end }) => Math.max(latest, end), this.earliest);
  }

  /** How long ago, from `latest`, the latest few requests began. */
  get recentSpan() {
    let from = this.times[0]?.start ?? this.latest;
    for (const { start, end } of this.times.slice(0, FIRST_REQUESTS)) if (from - end < PAUSE_MS) from = start;
    return this.latest - from;
  }
}

export async function showServer(main, latest) {
  const requests = new Requests();
  const address = new URLSearchParams(location.search);
  // Without `to`, the view follows the latest request. Without `span`, it fits the latest few.
  let [to, span] = ["to", "span"].map((name) => (address.get(name) > 0 && address.get(name) <= 2 * LONGEST_MS ? Number(address.get(name)) : null));
  let [range, frame, timer] = [null, null, null];

  const tip = h("div.card.tip", { hidden: true });
  const chart = new LaneChart(
    (start, end) => look(end, end - start),
    (bar, event) => showTip(tip, bar, event),
    ({ request }, event) => {
      remember();
      if (event.ctrlKey || event.metaKey) open(pageOf(request.id));
      else location.assign(pageOf(request.id));
    },
  );
  const width = () => range[1] - range[0];
  const zoom = (factor) => look(to && to + (width() * (factor - 1)) / 2, width() * factor);
  const move = (share) => look(range[1] + width() * share, width());
  const button = (text, onclick, label) => h("button.button", { onclick, "aria-label": label, title: label }, text);
  const live = button("Live", () => look(to ? null : range[1], span && width()));
  const buttons = [
    button("←", () => move(-0.5), "Earlier"),
    button("→", () => move(0.5), "Later"),
    button("−", () => zoom(2), "Zoom out"),
    button("+", () => zoom(0.5), "Zoom in"),
    button("All", () => look(null, (requests.latest - requests.earliest) * (1 + 2 * MARGIN))),
    live,
  ];
  const caption = h("p.byline");
  const hint = h("p.hint", {}, "Click to open a request. Drag or turn the wheel to zoom; hold Shift and turn it to move.");
  const title = h("header.title", {}, h("div", {}, h("h1", {}, "The server over time"), caption), h("div.toolbar", {}, buttons));
  const page = h("div.server", {}, title, h("section.card", {}, chart.key, chart.element, hint), tip);

  function remember() {
    const given = Object.entries({ to, span }).filter(([, ms]) => ms);
    history.replaceState(null, "", `?${new URLSearchParams(given.map(([name, ms]) => [name, Math.round(ms)]))}`);
  }

  function look(end, length) {
    [to, span] = [end, length && Math.min(Math.max(length, SHORTEST_MS), LONGEST_MS)];
    tip.hidden = true;
    // A wheel turns faster than frames are drawn, and than browsers let the address change.
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
    clearTimeout(timer);
    timer = setTimeout(remember, 150);
  }

  function draw() {
    const length = span ?? Math.max(requests.recentSpan * (1 + 2 * MARGIN), SHORTEST_MS);
    const end = to ?? requests.latest + (length * MARGIN) / (1 + 2 * MARGIN);
    range = [end - length, end];
    chart.show(requests.models, ...range);
    live.ariaPressed = String(!to);
    const told = [
      requests.times.length > 0 ? `${plural(chart.shown, "request")} in ${duration(length)} from ${moment(range[0] * 1e6)}` : "No request with a time has been recorded yet",
      requests.untimed > 0 && `${count(requests.untimed)} without a time cannot be drawn`,
    ];
    fill(caption, told.map((part) => part && h("span", {}, part)));
    // The margin alone is no reason to read more.
    requests.readBackTo(range[0] + length * MARGIN).then((more) => more && draw(), (error) => (status.textContent = error.message));
  }

  document.title = "The server over time · npast";
  await poll(async () => {
    if (!(await requests.readLatest(page.isConnected ? null : latest))) return;
    if (!page.isConnected) fill(main, page);
    draw();
  }, 1000);
}

function showTip(tip, bar, { clientX, clientY, currentTarget }) {
  tip.hidden = !bar;
  currentTarget.style.cursor = bar ? "pointer" : "";
  if (!bar) return;
  const { id, client, outcome, findings = [], stalled_ms = [] } = bar.request;
  const { start, admitted, first, end } = bar.times;
  const lasted = (ms) => ms > 0 && duration(ms);
  fill(
    tip,
    h("p", {}, h("code", {}, visible(id)), " ", client && visible(client), " ", outcomeBadge(outcome)),
    facts("dl.token-facts", [
      ["arrived", moment(start * 1e6)],
      ["waiting", lasted(admitted - start)],
      ["prompt", lasted(first - admitted)],
      ["answer", lasted(end - first)],
      ["of that, stalled", lasted(stalled_ms.reduce((sum, [, ms]) => sum + ms, 0))],
    ]),
    h("p", {}, findings.map((code) => codeBadge(code))),
  );
  tip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${clientY + 16 + tip.offsetHeight > innerHeight ? clientY - 16 - tip.offsetHeight : clientY + 16}px`;
}
