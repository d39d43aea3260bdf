// How a piece of the vocabulary is written, so that nothing in it is invisible or misleading.

import { h } from "./dom.js";

// Controls, and the characters that have no width or that reorder the text around them.
const HIDDEN = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u00ad\u200b\u2028\u2029\u2060\ufeff]/gu;
const MARKED_IN_WORDS = new RegExp(`(\n|\t|${HIDDEN.source})`, "u");
const MARKED_EVERYWHERE = new RegExp(`(\n|\t| +|${HIDDEN.source})`, "u");
const WHITESPACE = { "\n": "span.newline", "\t": "span.tab", " ": "span.space" };

function escaped(character) {
  if (character === "\r") return "\\r";
  const hex = character.codePointAt(0).toString(16);
  return hex.length > 2 ? `\\u${hex.padStart(4, "0")}` : `\\x${hex.padStart(2, "0")}`;
}

/** Plain text in which no character is hidden. */
export const visible = (text) => text.replace(HIDDEN, escaped);

/** Nodes for `text`. Whitespace is marked by CSS, so that a copy of it is exact. */
export function spell(text, markSpaces = text.trim() === "") {
  return text.split(markSpaces ? MARKED_EVERYWHERE : MARKED_IN_WORDS).map((part, position) => {
    if (position % 2 === 0) return part || null;
    const whitespace = WHITESPACE[part[0]];
    return whitespace ? h(whitespace, {}, part) : h("span.escape", {}, escaped(part));
  });
}

/** One piece on one line, as in a table of alternatives. */
export function chip(piece) {
  if (piece.missing) return h("span.chip.unknown", {}, "missing");
  if (piece.text == null) {
    return h("span.chip.unknown", {}, piece.id == null ? "hidden" : `id ${piece.id}`);
  }
  if (piece.text === "") return h("span.chip.unknown", {}, "empty");
  const kind = piece.special ? ".special" : piece.hex ? ".bytes" : "";
  return h(`span.chip${kind}`, {}, spell(piece.text, true));
}

export function bytesOf(piece) {
  if (!piece.hex) return new TextEncoder().encode(piece.text ?? "");
  return Uint8Array.from(piece.hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/**
 * Join the characters that are split over several pieces, from position `start` on.
 * Sets `joined[position]` to `{text, whole}`: what that piece completes, and what all of them spell.
 */
export function joinSplitCharacters(pieces, start, joined) {
  for (let first = start; first < pieces.length; first++) {
    const texts = pieces[first].hex && decodeRun(pieces, first);
    if (!texts) continue;
    const whole = texts.join("");
    texts.forEach((text, offset) => joined.set(first + offset, { text, whole }));
    first += texts.length - 1;
  }
}

/** The text that each piece adds, up to the end of a character; null if that never comes. */
function decodeRun(pieces, first) {
  const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  const texts = [];
  let pending = 0;
  for (let position = first; pieces[position]?.hex; position++) {
    const bytes = bytesOf(pieces[position]);
    try {
      texts.push(decoder.decode(bytes, { stream: true }));
    } catch {
      return null;
    }
    pending += bytes.length - bytesOf({ text: texts.at(-1) }).length;
    if (pending === 0) return texts;
  }
  return null;
}
