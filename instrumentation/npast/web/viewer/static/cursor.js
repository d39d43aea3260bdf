// The token that the texts, the plots and the inspector all point at.
//
// A place is `{text, position}`. A pinned place stays; a hovered one shows while the pointer does.

export class Cursor {
  pinned = null;
  #hovered = null;
  #marked = {};

  /** `onchange(place)` gets the place to show, and `onpin(place)` what the user chose. */
  constructor(onchange, onpin = () => {}) {
    this.onchange = onchange;
    this.onpin = onpin;
  }

  get place() {
    return this.#hovered ?? this.pinned;
  }

  /** Follow the pointer and the keys in a `TokenText`. */
  watch(text) {
    const placeOf = ({ target }) => {
      const position = text.positionOf(target);
      return position == null ? null : { text, position };
    };
    // Not `pointerover`, which also fires when the keys scroll text under a resting pointer.
    text.element.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "touch") this.hover(placeOf(event) ?? this.#hovered);
    });
    text.element.addEventListener("pointerleave", () => this.hover(null));
    text.element.addEventListener("click", (event) => placeOf(event) && this.pin(placeOf(event)));
    text.element.addEventListener("keydown", (event) => this.step(text, event));
  }

  hover(place) {
    if (place?.text === this.#hovered?.text && place?.position === this.#hovered?.position) return;
    this.#hovered = place;
    this.#mark("hovered", place);
    this.onchange(this.place);
  }

  /** Rest on a place, as the page does when it opens. */
  rest(place) {
    this.pinned = place;
    this.#hovered = null;
    this.#mark("hovered", null);
    this.#mark("pinned", place);
    this.onchange(place);
  }

  pin(place) {
    this.rest(place);
    this.onpin(place);
  }

  /** Pin a place that may be far away, and give its text the keys. */
  jump(place) {
    this.pin(place);
    place.text.element.focus({ preventScroll: true });
    reveal(place);
  }

  step(text, event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const last = text.pieces.length - 1;
    const from = this.pinned?.text === text ? this.pinned.position : null;
    const move = {
      ArrowLeft: () => Math.max(from - 1, 0),
      ArrowRight: () => Math.min(from + 1, last),
      ArrowUp: () => text.onNextLine(from, -1),
      ArrowDown: () => text.onNextLine(from, 1),
      Home: () => 0,
      End: () => last,
    }[event.key];
    if (!move || last < 0) return;
    event.preventDefault();
    this.jump({ text, position: from == null && event.key !== "End" ? 0 : move() });
  }

  #mark(name, place) {
    this.#marked[name]?.removeAttribute(`data-${name}`);
    this.#marked[name] = place?.text.span(place.position);
    this.#marked[name]?.setAttribute(`data-${name}`, "");
  }
}

/** Scroll to a place. Blocks take their true height as they appear, so it takes a few frames. */
export function reveal({ text, position }, frames = 4) {
  text.span(position).scrollIntoView({ block: "nearest" });
  cancelAnimationFrame(reveal.pending);
  if (frames) reveal.pending = requestAnimationFrame(() => reveal({ text, position }, frames - 1));
}
