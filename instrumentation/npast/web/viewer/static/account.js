// Where a request's time went: its parts as one bar, and the gaps between its tokens by their cause.

import { h, refresh } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { RECORDED, causeOf, latency } from "./measures.js";
import { visible } from "./spelling.js";
import { stack, total } from "./stack.js";
import { Steps } from "./steps.js";

const WAITED_FOR = {
  load: "its model to be loaded",
  queue: "a slot",
  prompt: "the engine's work on its prompt",
  decode: "the model's own steps",
  sampling: "its samplers, grammar and probabilities",
  drafting: "drafts being made, and rejected ones being checked",
  cache: "its slot's state being saved or restored",
  others: "other requests' prompts, sampling and cache work",
  server: "templates, tokenising, parsing and writing to the client",
};
const STRETCHES = 400; // About as many as the bar of gaps can show apart.
const NAMED_STALLS = 5;

export class Account {
  #parts = h("div");
  #gaps = h("div");
  #remarks = h("ul.remarks");

  /** `store` is as for `GenerationView`. `go(position)` moves to a token. */
  constructor(store, go) {
    this.store = store;
    this.steps = new Steps(store);
    this.#gaps.addEventListener("click", ({ target }) => target.matches("i") && go(Number(target.dataset.position)));
    const heading = h("header", {}, h("h2", {}, "Time"));
    const parts = [heading, this.#parts, this.#gaps, this.#remarks, this.steps.element];
    this.element = h("section.card.account", { "aria-label": "Time", hidden: true }, parts);
  }

  update(generation) {
    const { time_spent, tokens, stalls = [] } = generation;
    this.element.hidden = !time_spent;
    if (!time_spent) return;
    refresh(this.#parts, partsBar(time_spent));
    refresh(this.#gaps, tokens.some(RECORDED.cause) && gapsBar(stretches(tokens, stalls), tokens, this.store));
    const sentences = [...stallRemarks(stalls, this.store), ...workRemarks(generation)];
    refresh(this.#remarks, sentences.map((sentence) => sentence && h("li", {}, sentence)));
    this.steps.update(generation);
  }
}

function partsBar(spent) {
  const entry = ([part, ms]) =>
    h("span", { "data-kind": part, title: `It waited for ${WAITED_FOR[part]}` }, `${part} `, h("strong", {}, duration(ms)));
  const entries = Object.entries(spent).filter(([, ms]) => ms > 0);
  return h("div.parts", { "--whole": total(spent) }, stack(spent, duration), h("span.key", {}, entries.map(entry)));
}

/**
 * The gaps in their order, joined where they have one cause. A stall always stands alone.
 * Gaps that are too short to see are taken a few at a time, under the cause that took longest.
 */
function stretches(tokens, stalls) {
  const stallAt = new Map(stalls.map((stall) => [stall.token_index, stall]));
  const shortest = (tokens.at(-1)?.time_ns - tokens[0]?.time_ns) / 1e6 / STRETCHES;
  const found = [];
  let [first, causes, ms] = [1, {}, 0];
  for (let last = 1; last < tokens.length; last++) {
    const stall = stallAt.get(tokens[last].index);
    const [cause, gap] = [stall ? "others" : causeOf(tokens[last]), latency(tokens, last) ?? 0];
    causes[cause] = (causes[cause] ?? 0) + gap;
    ms += gap;
    const next = tokens[last + 1];
    if (ms < shortest && !stall && next && !stallAt.has(next.index)) continue;
    const [kind] = Object.keys(causes).sort((a, b) => causes[b] - causes[a]);
    const before = found.at(-1);
    if (before && before.kind === kind && !stall && !before.stall) Object.assign(before, { last, ms: before.ms + ms });
    else found.push({ kind, first, last, ms, stall });
    [first, causes, ms] = [last + 1, {}, 0];
  }
  return found;
}

function gapsBar(stretches, tokens, store) {
  const part = ({ kind, first, last, ms, stall }) => {
    const [from, to] = [first, last].map((position) => count(tokens[position].index));
    const title = `${kind}: ${duration(ms)} before ${from === to ? `token ${from}` : `tokens ${from} to ${to}`}`;
    const look = { "data-kind": kind, "--size": ms };
    if (!(stall?.other && store)) return h("i", { ...look, title, "data-position": first });
    // The keyboard has the links in the sentences below, which are fewer.
    return h("a", { ...look, title: `${title}. Open the request that caused it.`, href: store.pageOf(stall.other), tabindex: -1 });
  };
  const whole = total(stretches.map(({ ms }) => ms));
  return whole > 0 && [h("h3", {}, "The gaps between its tokens, in their order"), h("div.stack.gaps", { "--whole": whole }, stretches.map(part))];
}

/** One sentence for each request that stalled it, the worst first. */
function stallRemarks(stalls, store) {
  const causes = new Map();
  for (const { other, token_index, ms } of stalls) {
    const known = causes.get(other) ?? { other, token_index, ms: 0 };
    causes.set(other, { ...known, ms: known.ms + ms });
  }
  const sentences = [...causes.values()]
    .sort((a, b) => b.ms - a.ms)
    .map(({ other, token_index, ms }) => [
      `${token_index == null ? "It" : `From token ${count(token_index)} it`} stalled for ${duration(ms)}, behind the prompt of `,
      other && store ? h("a", { href: store.pageOf(other) }, h("code", {}, visible(other))) : "another request",
      ".",
    ]);
  const rest = sentences.splice(NAMED_STALLS).length;
  return [...sentences, rest > 0 && `It stalled behind ${plural(rest, "more request")}.`];
}

function workRemarks({ drafts, sampler_ms = {}, pressure = {}, probs_added }) {
  const samplers = Object.entries(sampler_ms).sort(([, a], [, b]) => b - a);
  const { core_wait_ms, disk_wait_ms, throttled } = pressure;
  const waits = [
    core_wait_ms >= 1 && `${duration(core_wait_ms)} for a core${throttled ? ", at its cgroup's quota" : ""}`,
    disk_wait_ms >= 1 && `${duration(disk_wait_ms)} for the disk`,
  ].filter(Boolean);
  return [
    drafts && `Drafts: ${count(drafts.accepted)} accepted of ${count(drafts.proposed)} proposed.`,
    samplers.length > 0 && `Samplers: ${samplers.map(([name, ms]) => `${visible(name)} ${duration(ms)}`).join(", ")}.`,
    probs_added && "Decoding includes the probabilities that npast asked the server for.",
    waits.length > 0 && `Within these parts, the engine waited ${waits.join(" and ")}.`,
  ];
}
