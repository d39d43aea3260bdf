// How a piece of the vocabulary is written, so that nothing in it is invisible or misleading.

import { h } from "./dom.js";

// Controls, and the characters that have no width or that reorder the text around them.
const HIDDEN = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u00ad\u200b\u2028\u2029\u2060\ufeff]/gu;
const MARKED_IN_WORDS = new RegExp(`(\n|\t|${HIDDEN.source})`, "u");
const MARKED_EVERYWHERE = new RegExp(`(\n|\t| +|${HIDDEN.source})`, "u");
const ESCAPED = new RegExp(`(${HIDDEN.source})`, "u");
const WHITESPACE = { "\n": "span.newline", "\t": "span.tab", " ": "span.space" };

function escaped(character) {
  if (character === "\r") return "\\r";
  const hex = character.codePointAt(0).toString(16);
  return hex.length > 2 ? `\\u${hex.padStart(4, "0")}` : `\\x${hex.padStart(2, "0")}`;
}

/** Plain text in which no character is hidden. */
export const visible = (text) => text.replace(HIDDEN, escaped);

const escape = (character) => h("span.escape", { "data-character": character }, escaped(character));

/** Like `visible`, but as nodes that `copied` can undo. */
export const plainNodes = (text) => text.split(ESCAPED).map((part, at) => (at % 2 ? escape(part) : part));

/** Nodes for `text`. Whitespace is marked by CSS, so that a copy of it is exact. */
export function spell(text, markSpaces = text.trim() === "") {
  return text.split(markSpaces ? MARKED_EVERYWHERE : MARKED_IN_WORDS).map((part, position) => {
    if (position % 2 === 0) return part || null;
    const whitespace = WHITESPACE[part[0]];
    return whitespace ? h(whitespace, {}, part) : escape(part);
  });
}

/** One piece on one line, as in a table of alternatives. */
export function chip(piece) {
  if (piece.missing) return h("span.chip.unknown", {}, "missing");
  if (piece.text == null) {
    if (piece.special) return h("span.chip.unknown", {}, "special");
    return h("span.chip.unknown", {}, piece.id == null ? "hidden" : `id ${piece.id}`);
  }
  if (piece.text === "") return h("span.chip.unknown", {}, "empty");
  const kind = piece.special ? ".special" : piece.hex ? ".escape" : "";
  return h(`span.chip${kind}`, {}, spell(piece.text, true));
}

export function bytesOf(piece) {
  if (!piece.hex) return new TextEncoder().encode(piece.text ?? "");
  return Uint8Array.from(piece.hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** The text of a selection as the client got it, without what the page adds or was never sent. */
export function copied(range) {
  const copy = range.cloneContents();
  for (const unsent of copy.querySelectorAll(".withheld, .end, summary")) unsent.remove();
  // A control character stays spelled out, since it could act on a terminal that it is pasted in.
  for (const mark of copy.querySelectorAll("[data-character]")) {
    if (!/[^\P{Cc}\r]/u.test(mark.dataset.character)) mark.replaceWith(mark.dataset.character);
  }
  return copy.textContent;
}
