// All that is known of one token.

import { facts, h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { promptRemarks, tokenRemarks } from "./marks.js";
import { latency } from "./measures.js";
import { bytesOf, chip, visible } from "./spelling.js";

const ONE_COLUMN = 10;
const NOTHING_REVEALED = "It was sampled, but the source did not reveal it.";
const NON_FINITE = "Its logits held NaN or infinity, so it has no probabilities.";
const SAMPLER_ONLY = "These are the sampler's probabilities, not the model's own.";

let branch = null;

/** From now on, a click on an alternative calls `onclick(generation, token, alternative)`. */
export function offerBranches(onclick) {
  branch = onclick;
}

/** `go(position)` moves to another token of the same text. */
export function inspectToken(generation, text, position, go) {
  const token = text.pieces[position];
  const estimated = token.time_estimated || text.pieces[position - 1]?.time_estimated;
  const waited = duration(latency(text.pieces, position));
  return [
    heading(`Token ${count(token.index)}`, token, percent(token.prob)),
    facts("dl.token-facts", [
      ["id", token.id],
      ["n_past", token.n_past],
      ["rank", count(token.rank)],
      ["entropy", token.entropy?.toFixed(2)],
      ["latency", waited && `${estimated ? "≈" : ""}${waited}`],
      ["slowed by", token.slowed_by],
      ["step", token.step_us != null && duration(token.step_us / 1000)],
      ["batch", count(token.batch)],
      ["bytes", bytes(token)],
    ]),
    distribution(generation, token, generation.view.chosen[position]),
    draw(token),
    siblings(text, position, go),
    remarks(
      tokenRemarks(generation, position),
      pieceRemarks(text, position),
      token.missing && NOTHING_REVEALED,
      token.non_finite && NON_FINITE,
      token.prob != null && generation.prob_kind === "sampler" && SAMPLER_ONLY,
    ),
  ];
}

export function inspectPromptToken(generation, text, position, go) {
  const piece = text.pieces[position];
  return [
    heading(`Prompt token ${count(position)}`, piece),
    facts("dl.token-facts", [
      ["id", piece.id],
      ["bytes", bytes(piece)],
    ]),
    siblings(text, position, go),
    remarks(pieceRemarks(text, position), promptRemarks(generation, position)),
  ];
}

/** The alternatives as bars. The chosen token has one even when it is outside them. */
function distribution(generation, token, chosen) {
  const offered = branch && token.index < generation.view.branchable;
  const onclick = (piece) => offered && piece.id != null && (() => branch(generation, token, piece));
  const rows = (token.top ?? []).map((piece, place) => bar(piece, place === chosen, place !== chosen && onclick(piece)));
  if (chosen == null && token.prob != null) rows.push(bar(token, true));
  const list = rows.length > ONE_COLUMN ? "ol.bars.many" : "ol.bars";
  const bars = rows.length > 0 && h(list, { "aria-label": "Alternatives", "--rows": barLines(rows.length) }, rows);
  return [bars, offered && token.top?.length > 0 && h("p.remarks", {}, "Choose an alternative to answer again from here.")];
}

/** What the samplers did, where they were seen. */
function draw(token) {
  const { top: [best] = [], displaced_by, displaced_to, candidates, stages = {} } = token;
  if (token.sampler_prob == null) return null;
  const other = best && token.rank !== 1;
  const favourite = other ? "it" : "the model's favourite";
  const fate = displaced_to ? `put ${favourite} in place ${count(displaced_to)}` : `ruled ${favourite} out`;
  const how = candidates === 1 ? "the only candidate left" : `drawn from ${count(candidates)} at ${percent(token.sampler_prob)}`;
  const left = Object.entries(stages).map(([name, number]) => `${visible(name)} ${count(number)}`);
  return h(
    "p.draw",
    {},
    other && ["The model gave ", chip(best), ` ${percent(best.prob)}, `],
    displaced_by && [h("code", {}, visible(displaced_by)), ` ${fate}, `],
    other || displaced_by ? ["and ", chip(token)] : "It",
    ` was ${how}.`,
    left.length > 0 && h("span.remarks", {}, `Left by ${left.join(" → ")}`),
  );
}

/** The room that the sentence about a draw needs, in the lines of bars. */
export const DRAW_LINES = 2;

/** The room that the facts about a step need, likewise. */
export const STEP_LINES = 2;

/** How many lines so many bars take. */
export const barLines = (bars) => (bars > ONE_COLUMN ? Math.ceil(bars / 2) : bars);

/** The tokens of one character, which are too small to point at in the text. */
function siblings({ pieces, reading }, position, go) {
  if (!reading.isSplit(position)) return null;
  const group = reading.group(position);
  const whole = visible(group.map((at) => reading.texts[at]).join(""));
  const button = (at) => {
    const attributes = { onclick: () => go(at), "aria-current": at === position && "true" };
    return h("button", attributes, count(pieces[at].index ?? at));
  };
  return h("p.remarks.siblings", {}, h("span", {}, "Part of “", h("bdi", {}, whole), "”, in tokens"), group.map(button));
}

function bar(piece, chosen, onclick) {
  return h(
    chosen ? "li.chosen" : "li",
    { "aria-current": chosen && "true" },
    h("span.tick", { "aria-hidden": "true" }, chosen && "✓"),
    h(onclick ? "button.name" : "span.name", { onclick, "data-id": piece.id }, chip(piece)),
    h("span.track", {}, h("span.bar", { "--prob": piece.prob })),
    h("span.value", {}, percent(piece.prob)),
  );
}

function heading(title, piece, prob) {
  const figure = prob && h("span.figure", {}, prob);
  return h("header", {}, h("h2", {}, title), h("span.name", {}, chip(piece)), figure);
}

function bytes(piece) {
  const pairs = Array.from(bytesOf(piece), (byte) => byte.toString(16).padStart(2, "0"));
  return pairs.join(" ") || undefined;
}

function pieceRemarks({ pieces, reading }, position) {
  return [
    pieces[position].special && "A special token.",
    reading.isInvalid(position) && "Its bytes are not valid UTF-8.",
  ];
}

function remarks(...sentences) {
  const text = sentences.flat().filter(Boolean).join(" ");
  return text ? h("p.remarks", {}, text) : null;
}
