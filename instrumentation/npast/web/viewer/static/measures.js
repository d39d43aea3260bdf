// What tokens can be shaded by, and the switch between them.

import { fill, h } from "./dom.js";
import { duration } from "./format.js";
import { key } from "./stack.js";

const SLOW = 8; // So many times the median latency get the full shade.
const UNSURE_NATS = 4;
export const BIG_CHANGE = 0.5;

/** Milliseconds since the token before. The first token has none: it waited for the prompt. */
export function latency(tokens, position) {
  const [before, now] = [tokens[position - 1]?.time_ns, tokens[position].time_ns];
  return before == null || now == null ? null : Math.max(now - before, 0) / 1e6;
}

/** The largest part of the gap before a token, if `RECORDED.cause` holds for any token of its answer. */
export const causeOf = (token) => token.slowed_by ?? (token.index > 0 ? "decode" : undefined);

export function medianLatency(tokens) {
  const times = tokens.map((_, position) => latency(tokens, position)).filter((ms) => ms > 0);
  return Float64Array.from(times).sort()[times.length >> 1];
}

// Each gives the two ends of its legend, and a token's heat from 0 to 1, or NaN if it is unknown.
// One that sorts tokens into kinds gives each token's `kind`, and a `key` in place of the ends.
const SCALES = {
  probability: (tokens) => ({
    ends: ["likely", "unlikely"],
    heat: (position) => (1 - tokens[position].prob) ** 1.6,
  }),
  latency: (tokens) => {
    const median = medianLatency(tokens);
    return {
      ends: [duration(median), median && duration(median * SLOW)],
      heat: (position) => Math.log((latency(tokens, position) ?? NaN) / median) / Math.log(SLOW),
    };
  },
  cause: (tokens) => ({
    key: key([...new Set(tokens.map(causeOf))].filter(Boolean)),
    kind: (position) => causeOf(tokens[position]),
    heat: (position) => (tokens[position].slowed_by ? 1 : causeOf(tokens[position]) ? 0.3 : NaN),
  }),
  entropy: (tokens) => ({
    ends: ["0", `${UNSURE_NATS} nats`],
    heat: (position) => tokens[position].entropy / UNSURE_NATS,
  }),
  sampler: (tokens) => ({
    ends: ["the only choice", "a long shot"],
    heat: (position) => (1 - tokens[position].sampler_prob) ** 1.6,
  }),
};

export const RECORDED = {
  probability: (token) => token.prob != null,
  latency: (token, position, tokens) => latency(tokens, position) != null,
  cause: (token) => token.step_us != null || token.slowed_by != null,
  entropy: (token) => token.entropy != null,
  sampler: (token) => token.sampler_prob != null,
};

/** For two scorings of the same tokens. */
export const changeScale = (a, b) => ({
  name: "change",
  heat: (position) => Math.abs(a[position]?.prob - b[position]?.prob) / BIG_CHANGE,
});

export const scale = (name, tokens) => ({ name, ...SCALES[name](tokens) });

/** Radio buttons and a legend. Calls `onchange` with the scale to shade by. */
export class ShadeSwitch {
  #chosen = null;
  #inputs = new Map();
  #legend = h("div.legend");

  constructor(tokens, onchange) {
    this.tokens = tokens;
    this.onchange = onchange;
    const options = Object.keys(SCALES).map((name) => this.#option(name));
    const group = h("div.switch", { role: "radiogroup", "aria-label": "Shade by" }, options);
    this.element = h("div.shading", {}, this.#legend, group);
  }

  #option(name) {
    const onchange = () => {
      this.#chosen = name;
      this.update();
    };
    this.#inputs.set(name, h("input", { type: "radio", name: "shade", value: name, onchange }));
    return h("label", {}, this.#inputs.get(name), h("span", {}, name));
  }

  /** Call when tokens were added. */
  update() {
    const recorded = Object.keys(SCALES).filter((name) => this.tokens.some(RECORDED[name]));
    const shown = scale(this.#chosen ?? recorded[0] ?? "probability", this.tokens);
    for (const [name, input] of this.#inputs) {
      input.disabled = !recorded.includes(name);
      input.checked = name === shown.name;
      input.parentElement.title = input.disabled ? `No ${name} was recorded` : "";
    }
    this.element.hidden = recorded.length === 0;
    this.element.dataset.shade = shown.name;
    fill(this.#legend, shown.key ?? [shown.ends[0], h("span.ramp"), shown.ends[1]]);
    this.onchange(shown);
  }
}
