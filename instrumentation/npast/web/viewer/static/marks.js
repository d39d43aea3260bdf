// What a token's place means: cached, thrown out of the context, the start of a finding.

import { h } from "./dom.js";
import { count, plural } from "./format.js";

const PROMPT_MARKS = {
  cached: "It came from the cache.",
  discarded: "A context shift discarded it.",
  diverged: "The prompt parts here from the one before it.",
};

const KEY = {
  cached: "cached",
  discarded: "discarded",
  diverged: "differs from the last prompt",
  special: "special",
  split: "split character",
  bytes: "invalid UTF-8",
  missing: "missing",
};

// Most prompts differ from the one before, and that matters only if it cost time.
const missedCache = (findings) => findings.some(({ code }) => code === "cache_miss");

/** Which of `PROMPT_MARKS` hold for a prompt token. */
function promptMarks({ prompt, shifts = [], findings }, position) {
  // Each shift keeps the same start, so together they discard one stretch after it.
  const kept = shifts[0]?.kept;
  const discarded = shifts.reduce((sum, shift) => sum + (shift.discarded ?? 0), 0);
  return {
    cached: position < prompt.cached,
    discarded: kept != null && position >= kept && position < kept + discarded,
    diverged: position === prompt.divergence?.index && missedCache(findings),
  };
}

export function promptRemarks(generation, position) {
  const marks = promptMarks(generation, position);
  return Object.keys(marks).map((name) => marks[name] && PROMPT_MARKS[name]);
}

export function markPromptToken(generation, span, position) {
  for (const [name, holds] of Object.entries(promptMarks(generation, position))) {
    span.classList.toggle(name, holds);
  }
}

export function markToken({ tokens, shifts = [], findings }, span, position) {
  const here = (mark) => mark.token_index === tokens[position].index;
  const shift = shifts.find(here);
  if (shift) {
    const size = shift.discarded == null ? "" : ` −${count(shift.discarded)}`;
    span.dataset.shift = `shift${size}`;
  }
  span.classList.toggle("found", findings.some(here));
}

export function tokenRemarks({ tokens, shifts = [], findings }, position) {
  const here = (mark) => mark.token_index === tokens[position].index;
  const shifted = ({ discarded }) =>
    `A context shift just discarded ${discarded == null ? "tokens" : plural(discarded, "token")}.`;
  const others = findings.filter((finding) => here(finding) && finding.code !== "context_shift");
  return [...shifts.filter(here).map(shifted), ...others.map(({ code }) => `${code} is found here.`)];
}

/** A key to those marks that a `TokenText` has. `more` names the ones that come from their place. */
export function key(text, more = {}) {
  const { pieces } = text;
  const has = {
    ...more,
    special: pieces.some((piece) => piece.special),
    split: pieces.some((_, position) => text.partOf(position)),
    bytes: pieces.some((piece, position) => piece.hex && !text.partOf(position)),
    missing: pieces.some((piece) => piece.missing),
  };
  return Object.keys(KEY)
    .filter((name) => has[name])
    .map((name) => h(`span.sample.${name}`, {}, KEY[name]));
}

export function promptKey(generation, text) {
  const kept = generation.shifts?.[0]?.kept;
  return key(text, {
    cached: generation.prompt.cached > 0,
    discarded: kept < text.pieces.length && promptMarks(generation, kept).discarded,
    diverged: missedCache(generation.findings),
  });
}
