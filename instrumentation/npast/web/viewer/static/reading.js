// Which text each token shows, so that together they read as the client got them.
//
// A character can be split over tokens, by its bytes or by its parts: a flag, a family, a letter
// and its marks. It is written whole, by the token that ends it, or the browser would draw the parts.

import { bytesOf } from "./spelling.js";

const GRAPHEMES = new Intl.Segmenter();
// Only beside these can a character go on in the next token. Asking the segmenter is slow.
const JOINS_BACK = /^[\p{M}\p{Emoji_Modifier}\p{RI}\u200c\u200d\u0e33\u1160-\u11ff\u{e0020}-\u{e007f}]/u;
const JOINS_ON = /[\p{M}\u200d]$/u;
const LONGEST = 64; // Of a character in code units, and of a group in tokens.

export class Reading {
  texts = [];
  #linked = new Set(); // Positions whose last character goes on in the next token.
  #whole = new Set(); // Positions whose bytes are known to be part of valid text.

  constructor(pieces) {
    this.pieces = pieces;
  }

  /** Read the pieces from `start` on. Returns the first position whose text may have changed. */
  read(start) {
    const { pieces, texts } = this;
    // They may complete a character that the last few began.
    const open = (at) => pieces[at]?.missing || (pieces[at]?.hex && !this.#whole.has(at));
    while (open(start - 1)) start--;
    let changed = start;
    for (let at = start; at < pieces.length; ) {
      const run = this.#run(at);
      for (const [offset, text] of run.entries()) {
        texts[at] = text;
        if (run.length > 1 || pieces[at].merged_text) this.#whole.add(at);
        if (offset < run.length - 1) this.#linked.add(at);
        else this.#linked.delete(at);
        changed = Math.min(changed, this.#takeCharacter(at++));
      }
    }
    return changed;
  }

  /** The positions of all the tokens that share a character with this one, itself included. */
  group(position) {
    let [first, last] = [position, position];
    while (this.#linked.has(first - 1) && position - first < LONGEST) first--;
    while (this.#linked.has(last) && last - position < LONGEST) last++;
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  }

  /** Whether it shares a character with another token. */
  isSplit(position) {
    return this.#linked.has(position) || this.#linked.has(position - 1);
  }

  /** Whether it has no text of its own, since a later token writes its character. */
  isInner(position) {
    return this.#linked.has(position) && !this.texts[position];
  }

  /** Beside a missing token, the rest of a character may only be out of sight. */
  isInvalid(position) {
    const { pieces } = this;
    const beside = pieces[position - 1]?.missing || pieces[position + 1]?.missing;
    return Boolean(pieces[position].hex) && !this.#whole.has(position) && !beside;
  }

  /** The texts of the pieces from `first` to the end of a character. */
  #run(first) {
    const { pieces } = this;
    const piece = pieces[first];
    let last = first;
    // Over HTTP, the text of missing tokens comes with the next one.
    while (pieces[last]?.missing && last - first < LONGEST) last++;
    if (pieces[last]?.merged_text) return [...Array(last - first).fill(""), pieces[last].merged_text];
    return (piece.hex && decodeRun(pieces, first)) || [piece.text ?? ""];
  }

  /** Take over the start of a character that this token goes on with. Returns from whom. */
  #takeCharacter(position) {
    const { pieces, texts } = this;
    let from = position - 1;
    while (this.isInner(from)) from--;
    const [before, text] = [texts[from], texts[position]];
    if (!before || !text || !(JOINS_BACK.test(text) || JOINS_ON.test(before))) return position;
    if ([from, position].some((at) => pieces[at].special || this.isInvalid(at))) return position;
    const { index } = GRAPHEMES.segment(before + text).containing(before.length);
    if (index === before.length || before.length - index > LONGEST) return position;
    [texts[from], texts[position]] = [before.slice(0, index), before.slice(index) + text];
    this.#linked.add(from);
    return from;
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
