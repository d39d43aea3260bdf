// A prompt folded by segment, open at what is new in its turn.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { visible } from "./spelling.js";

const HINT_TOKENS = 40;

/** Maps the start of each segment to an empty `details` element for its text. */
export function foldsOf({ segments = [], tokens, shared }) {
  // The last segment opens the answer. The one of that kind before it is the last answer.
  const answered = segments.findLastIndex(({ kind }, at) => kind === "assistant" && at < segments.length - 1);
  const fold = ({ kind, start, end }, at) => {
    const isNew = at > answered && kind !== "system" && kind !== "tools";
    const changed = !isNew && at !== answered && shared >= start && shared < end;
    const tag = changed ? "changed" : isNew && answered >= 0 && kind !== "assistant" && "new";
    const summary = h(
      "summary",
      {},
      h("b", { "data-kind": kind }, kind),
      tag && h("mark", {}, tag),
      h("bdi", {}, tokens && hint(tokens.slice(start, Math.min(end, start + HINT_TOKENS)), kind)),
      h("small", {}, plural(end - start, "token")),
    );
    return [start, h("details.fold", { open: isNew, "data-new": isNew }, summary)];
  };
  return new Map(segments.map(fold));
}

/** Scroll the box, and not the page, to the new messages, with a few folds in view above them. */
export function showWhatIsNew(box) {
  const first = box.querySelector("[data-new]");
  if (first) box.scrollTop += first.getBoundingClientRect().top - box.getBoundingClientRect().top - 100;
}

function hint(pieces, kind) {
  const text = pieces.map((piece) => (piece.special || piece.hex ? "" : (piece.text ?? ""))).join("").trim();
  return visible((text.startsWith(kind) ? text.slice(kind.length) : text).replace(/\s+/g, " "));
}
