// All that is known of one token.

import { facts, h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { promptRemarks, tokenRemarks } from "./marks.js";
import { latency } from "./measures.js";
import { bytesOf, chip, visible } from "./spelling.js";

const NOTHING_REVEALED = "It was sampled, but the source did not reveal it.";
const NON_FINITE = "Its logits held NaN or infinity, so it has no probabilities.";
const SAMPLER_ONLY = "These are the sampler's probabilities, not the model's own.";

export function inspectToken(generation, text, position) {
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
      ["bytes", bytes(token)],
    ]),
    distribution(token),
    remarks(
      tokenRemarks(generation, position),
      pieceRemarks(text, position),
      token.missing && NOTHING_REVEALED,
      token.non_finite && NON_FINITE,
      token.merged_text && `With the missing tokens before it: ${visible(token.merged_text)}`,
      token.prob != null && generation.prob_kind === "sampler" && SAMPLER_ONLY,
    ),
  ];
}

export function inspectPromptToken(generation, text, position) {
  const piece = text.pieces[position];
  return [
    heading(`Prompt token ${count(position)}`, piece),
    facts("dl.token-facts", [
      ["id", piece.id],
      ["bytes", bytes(piece)],
    ]),
    remarks(pieceRemarks(text, position), promptRemarks(generation, position)),
  ];
}

/** The alternatives as bars. The chosen token has one even when it is outside them. */
export function distribution(token) {
  const top = token.top ?? [];
  const chosen = chosenAmong(top, token);
  const rows = top.map((piece, place) => bar(piece, place === chosen));
  if (chosen < 0 && token.prob != null) rows.push(bar(token, true));
  return rows.length > 0 && h("ol.bars", { "aria-label": "Alternatives" }, rows);
}

function chosenAmong(top, token) {
  // A log may name tokens by their text alone, and with content off they have only a rank.
  const key = ["id", "text"].find((key) => token[key] != null && top[0]?.[key] != null);
  if (key) return top.findIndex((piece) => piece[key] === token[key]);
  if (token.rank != null) return token.rank <= top.length ? token.rank - 1 : -1;
  return top.findIndex((piece) => piece.prob === token.prob);
}

function bar(piece, chosen) {
  return h(
    chosen ? "li.chosen" : "li",
    { "aria-current": chosen && "true", title: piece.id != null && `id ${piece.id}` },
    h("span.tick", { "aria-hidden": "true" }, chosen && "✓"),
    h("span.name", {}, chip(piece)),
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

function pieceRemarks(text, position) {
  const { special, hex } = text.pieces[position];
  const whole = text.partOf(position);
  return [
    special && "A special token.",
    whole ? `Part of “${visible(whole)}”.` : hex && "Its bytes are not valid UTF-8.",
  ];
}

function remarks(...sentences) {
  const text = sentences.flat().filter(Boolean).join(" ");
  return text ? h("p.remarks", {}, text) : null;
}
