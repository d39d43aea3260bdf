// What a token's place means: cached, thrown out of the context, the start of a finding.

import { h } from "./dom.js";
import { count, plural } from "./format.js";

const PROMPT_MARKS = {
  cached: "It came from the cache.",
  discarded: "A context shift discarded it.",
  pending: "The engine had not got this far.",
  diverged: "The prompt parts here from the one before it.",
};

const KEY = {
  cached: "cached",
  discarded: "discarded",
  pending: "not processed",
  withheld: "not sent",
  forced: "forced by the grammar",
  diverged: "differs from the last prompt",
  special: "special",
  split: "split character",
  bytes: "invalid UTF-8",
  missing: "missing",
};

const within = ([start, end], index) => index >= start && index < end;
const isEmpty = ([start, end]) => start >= end;
const isEnd = ({ tokens, stop_cause }, position) => stop_cause === "end_token" && position === tokens.length - 1;

// Most prompts differ from the one before, and that matters only if it cost time.
const missedCache = (findings) => findings.some(({ code }) => code === "cache_miss");

/** Which of `PROMPT_MARKS` hold for a prompt token. */
function promptMarks({ prompt, view, findings }, position) {
  return {
    cached: position < prompt.cached,
    discarded: within(view.discarded.prompt, position),
    pending: position >= prompt.processed,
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

export const markEnd = (generation, span, position) => span.classList.toggle("end", isEnd(generation, position));

export function markToken(generation, span, position) {
  const { tokens, shifts = [], findings, view } = generation;
  const { index } = tokens[position];
  const here = (mark) => mark.token_index === index;
  const shift = shifts.find(here);
  if (shift) {
    const size = shift.discarded == null ? "" : ` −${count(shift.discarded)}`;
    span.dataset.shift = `shift${size}`;
  }
  span.classList.toggle("found", findings.some(here));
  span.classList.toggle("discarded", within(view.discarded.answer, index));
  span.classList.toggle("forced", view.forced.includes(index));
  markEnd(generation, span, position);
  span.classList.toggle("withheld", index >= view.withheld?.index + Boolean(view.withheld?.sent));
}

export function tokenRemarks(generation, position) {
  const { tokens, shifts = [], findings, view } = generation;
  const { index } = tokens[position];
  const here = (mark) => mark.token_index === index;
  const partly = index === view.withheld?.index && view.withheld.sent;
  const shifted = ({ discarded }) =>
    `A context shift just discarded ${discarded == null ? "tokens" : plural(discarded, "token")}.`;
  const others = findings.filter((finding) => here(finding) && finding.code !== "context_shift");
  return [
    ...shifts.filter(here).map(shifted),
    ...others.map(({ code }) => `${code} is found here.`),
    within(view.discarded.answer, index) && "A later context shift discarded it.",
    index >= view.withheld?.index && `A stop string kept ${partly ? "part of " : ""}it from the client.`,
    isEnd(generation, position) && "It ended the answer.",
  ];
}

/** A key to those marks that a `TokenText` has. `more` names the ones that come from their place. */
function key({ pieces, reading }, more) {
  const has = {
    ...more,
    special: pieces.some((piece) => piece.special),
    split: pieces.some((_, position) => reading.isSplit(position)),
    bytes: pieces.some((_, position) => reading.isInvalid(position)),
    missing: pieces.some((piece) => piece.missing),
  };
  return Object.keys(KEY)
    .filter((name) => has[name])
    .map((name) => h(`span.sample.${name}`, {}, KEY[name]));
}

export function promptKey({ prompt, view, findings }, text) {
  return key(text, {
    cached: prompt.cached > 0,
    discarded: !isEmpty(view.discarded.prompt),
    pending: prompt.processed < text.pieces.length,
    diverged: prompt.divergence && missedCache(findings),
  });
}

export function answerKey({ view }, text) {
  return key(text, { discarded: !isEmpty(view.discarded.answer), withheld: view.withheld, forced: view.forced.length > 0 });
}
