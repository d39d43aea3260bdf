// Lay requests out in lanes: for each model, one for each slot and one for the queue. Times are in milliseconds.

const UNKNOWN = 2 ** 53; // These two sort after every slot.
const QUEUE = Infinity;
const NAMES = { [UNKNOWN]: "Slot unknown", [QUEUE]: "Waiting" };
// The moments of two requests are measured apart, so in one slot they may seem to overlap a little.
const SLACK_MS = 50;

/** When a request arrived, got its slot, had its first token and its last. What it did not reach is at its end. */
export function moments(request, now) {
  const { start_ns, admitted_ns, end_ns, load_ms = 0, queue_ms = 0, prompt_ms = 0, predict_ms, first_token_ms, slot } = request;
  const start = start_ns ? start_ns / 1e6 : end_ns / 1e6 - load_ms - queue_ms - prompt_ms - (predict_ms ?? 0);
  // A source that sees no queue says nothing of it. Until there is a sign of work, the request is waiting.
  const begun = slot != null || first_token_ms != null || request.prompt_ms != null || request.queue_ms != null;
  const admitted = admitted_ns ? admitted_ns / 1e6 : begun ? start + load_ms + queue_ms : Infinity;
  const first = start + (first_token_ms ?? Infinity);
  const known = [first + predict_ms, request.outcome === "running" ? now : end_ns / 1e6, first, admitted + prompt_ms, start];
  const end = Math.max(known.find(Number.isFinite), start);
  const within = (moment, from) => Math.min(Math.max(moment, from), end);
  return { start, admitted: within(admitted, start), first: within(first, within(admitted, start)), end };
}

/** Each lane has its `bars` in the order of time. Bars that overlap are in different rows. */
export function layOut(requests, now) {
  const models = new Map();
  const add = (model, slot, bar) => {
    if (!models.has(model)) models.set(model, new Map());
    const lanes = models.get(model);
    if (!lanes.has(slot)) lanes.set(slot, []);
    lanes.get(slot).push(bar);
  };
  for (const request of requests) {
    const { model, slot = UNKNOWN, stalled_ms = [] } = request;
    const times = moments(request, now);
    const { start, admitted, first, end } = times;
    if (admitted > start) add(model, QUEUE, { request, times, from: start, to: admitted, parts: [["queue", start, admitted]] });
    if (admitted === end && admitted > start) continue;
    const parts = [["prompt", admitted, first]];
    let at = first;
    for (const [offset, ms] of stalled_ms) {
      const from = Math.min(Math.max(start + offset, at), end);
      parts.push(["decode", at, from], ["others", from, (at = Math.min(from + ms, end))]);
    }
    parts.push(["decode", at, end]);
    add(model, slot, { request, times, from: admitted, to: end, parts });
  }
  const lane = ([slot, bars]) => ({ name: NAMES[slot] ?? `Slot ${slot}`, bars: inRows(bars, slot in NAMES ? 0 : SLACK_MS) });
  return [...models]
    .sort(([a = ""], [b = ""]) => a.localeCompare(b))
    .map(([model, lanes]) => ({ model, lanes: [...lanes].sort(([a], [b]) => a - b).map(lane) }));
}

function inRows(bars, slack) {
  const ends = [];
  for (const bar of bars.sort((a, b) => a.from - b.from)) {
    const free = ends.findIndex((end) => end <= bar.from + Math.min(slack, (bar.to - bar.from) / 2));
    bar.row = free < 0 ? ends.length : free;
    ends[bar.row] = bar.to;
  }
  return bars;
}
