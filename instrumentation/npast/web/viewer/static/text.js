// A prompt or an answer as running text, one element for each token.
//
// The text is cut into blocks. A block is plain text, which the browser can still search, until
// it comes near the screen: that keeps a long generation as quick to open as a short one.

import { fill, h } from "./dom.js";
import { Reading } from "./reading.js";
import { copied, plainNodes, spell } from "./spelling.js";

// A block ends a line, so it ends at a newline if it can, else before a word, else anywhere.
const BREAK_AT_NEWLINE = 200;
const BREAK_AT_WORD = 1000;
const BREAK_ANYWHERE = 1500;
const CHARACTERS_PER_LINE = 90;
const RIGHT_TO_LEFT = /^[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

export class TokenText {
  /** `{position, sent}` if a stop string kept the text from there on from the client. */
  withheld = null;
  #blocks = [];
  #spans = [];
  #positions = new WeakMap();
  #length = 0;
  #scale = null;
  #observer = new IntersectionObserver(
    (entries) => {
      for (const { isIntersecting, target } of entries) {
        if (isIntersecting) this.#expand(this.#blocks.find((block) => block.element === target));
      }
    },
    { rootMargin: "600px", scrollMargin: "600px" },
  );

  /** `decorate(span, position)` adds what a token's place means: cached, after a shift, and so on.
   * `folds` maps a position to the `details` element that holds the text from there on. */
  constructor(label, pieces, decorate = () => {}, folds = new Map()) {
    this.folds = folds;
    this.pieces = pieces;
    this.decorate = decorate;
    this.element = h("div.text", { tabindex: 0, role: "group", "aria-label": label });
    this.reading = new Reading(pieces);
    document.addEventListener("copy", (event) => this.#copy(event));
    this.grow();
  }

  /** Show the pieces that were added since the last call, or all from `from` on anew. */
  grow(from = this.#length) {
    const start = this.reading.read(from);
    for (; this.#length < this.pieces.length; this.#length++) {
      if (this.#breaksBefore(this.#length)) this.#addBlock(this.#length);
      this.#blocks.at(-1).end = this.#length + 1;
    }
    for (const block of this.#blocks.filter((block) => block.end > start)) {
      if (block.expanded) this.#writeTokens(block, Math.max(start, block.start));
      else this.#writePlain(block);
    }
  }

  /** Shade by a scale from `measures.js`, and decorate anew. */
  paint(scale = this.#scale) {
    this.#scale = scale;
    if (scale) this.element.dataset.shade = scale.name;
    this.#spans.forEach((span, position) => this.#paint(span, position));
  }

  span(position) {
    const block = this.#blocks.find((block) => position < block.end);
    if (block?.fold) block.fold.open = true;
    this.#expand(block);
    return this.#spans[position];
  }

  /** Name the part that starts at `position`. The name is no text, so a copy leaves it out. */
  label(position, name) {
    const span = this.span(position)?.closest(".character") ?? this.span(position);
    if (span && !span.previousElementSibling?.matches(".part-label")) span.before(h("span.part-label", { "data-name": name }));
  }

  positionOf(element) {
    return this.#positions.get(element?.closest(".token"));
  }

  /** The nearest token on the line above (`step` is -1) or below (1). */
  onNextLine(position, step) {
    // A token with no text is a strip below its character, and is on that character's line.
    const box = (at) => (this.reading.isInner(at) && at + 1 < this.#length ? box(at + 1) : this.span(at).getClientRects()[0]);
    const within = (at) => at >= 0 && at < this.#length;
    const level = (a, b) => Math.abs(a.top - b.top) < a.height / 2;
    const from = box(position);
    let at = position;
    while (within(at + step) && level(from, box(at))) at += step;
    const line = box(at);
    const short = () => (step > 0 ? box(at).right <= from.left : box(at).left > from.left);
    while (within(at + step) && level(line, box(at + step)) && short()) at += step;
    return at;
  }

  #copy(event) {
    const selection = getSelection();
    const range = selection.rangeCount > 0 && selection.getRangeAt(0);
    if (!range || range.collapsed || !this.element.contains(range.commonAncestorContainer)) return;
    event.clipboardData.setData("text/plain", copied(range));
    event.preventDefault();
  }

  #breaksBefore(position) {
    if (position === 0 || this.folds.has(position)) return true;
    if (this.reading.isInner(position - 1)) return false;
    const size = position - this.#blocks.at(-1).start;
    return (
      size >= BREAK_ANYWHERE ||
      (size >= BREAK_AT_WORD && this.#text(position).startsWith(" ")) ||
      (size >= BREAK_AT_NEWLINE && this.#text(position - 1).endsWith("\n"))
    );
  }

  #addBlock(start) {
    const fold = this.folds.get(start) ?? this.#blocks.at(-1)?.fold;
    const block = { start, end: start, element: h("div.block"), expanded: start === 0, fold };
    this.#blocks.push(block);
    if (this.folds.has(start)) this.element.append(fold);
    (fold ?? this.element).append(block.element);
    if (!block.expanded) this.#observer.observe(block.element);
  }

  #expand(block) {
    if (!block || block.expanded) return;
    block.expanded = true;
    this.#observer.unobserve(block.element);
    fill(block.element);
    this.#writeTokens(block, block.start);
  }

  #writePlain(block) {
    let text = "";
    for (let at = block.start; at < block.end; at++) text += this.#text(at) || this.#filler(at);
    const wrapped = (lines, line) => lines + Math.ceil((line.length || 1) / CHARACTERS_PER_LINE);
    fill(block.element, plainNodes(text));
    block.element.style.setProperty("--lines", text.split("\n").reduce(wrapped, 0));
  }

  #writeTokens(block, start) {
    for (let position = start; position < block.end; position++) {
      const span = (this.#spans[position] ??= block.element.appendChild(h("span")));
      this.#positions.set(span, position);
      span.className = `token ${this.#kind(position)}`;
      fill(span, this.#nodes(position));
      if (this.reading.isInner(position)) this.#placeHandle(span, position);
      this.#paint(span, position);
      if (position > block.start && this.reading.isInner(position - 1)) this.#join(this.#spans[position - 1], span);
    }
  }

  /** Strips are placed by the box of their character, wherever its line's direction puts that. */
  #join(strip, next) {
    if (!strip.parentNode.matches(".character")) {
      const box = h("span.character");
      strip.before(box);
      box.append(strip);
    }
    strip.parentNode.classList.toggle("rtl", RIGHT_TO_LEFT.test(next.textContent));
    if (next.parentNode !== strip.parentNode) strip.parentNode.append(...(next.parentNode.matches(".character") ? next.parentNode.children : [next]));
  }

  #paint(span, position) {
    const heat = this.#scale?.heat(position) ?? NaN;
    span.classList.toggle("shaded", !Number.isNaN(heat));
    span.style.setProperty("--heat", Math.min(Math.max(heat || 0, 0), 1).toFixed(2));
    const kind = this.#scale?.kind?.(position);
    if (kind) span.dataset.kind = kind;
    else delete span.dataset.kind;
    this.decorate(span, position);
  }

  /** Tokens without a text of their own share the strip below their character. */
  #placeHandle(span, position) {
    const inner = this.reading.group(position).filter((at) => this.reading.isInner(at));
    let [first, last] = [position, position];
    while (inner.includes(first - 1)) first--;
    while (inner.includes(last + 1)) last++;
    span.style.setProperty("--before", position - first);
    span.style.setProperty("--among", last - first + 1);
  }

  #nodes(position) {
    const text = this.#text(position);
    if (position !== this.withheld?.position || !this.withheld.sent) return spell(text);
    const cut = text.indexOf(this.withheld.sent) + this.withheld.sent.length;
    return [spell(text.slice(0, cut)), h("span.withheld", {}, spell(text.slice(cut)))];
  }

  #text(position) {
    return this.reading.texts[position];
  }

  /** Room for the mark that stands for a token whose text is unknown. */
  #filler(position) {
    return this.pieces[position].text == null && !this.reading.isInner(position) ? "  " : "";
  }

  #kind(position) {
    const piece = this.pieces[position];
    if (this.reading.isInner(position)) return piece.missing ? "split inner missing" : "split inner";
    if (piece.missing) return "missing";
    if (piece.merged_text || this.reading.isSplit(position)) return "split";
    if (this.reading.isInvalid(position)) return "bytes";
    if (piece.special) return "special";
    if (!piece.text) return piece.text === "" ? "empty" : "hidden";
    return "";
  }
}
