// A bar of parts, and its key. The style sheets give each kind of part its colour and pattern.

import { h } from "./dom.js";

export const total = (sizes) => Object.values(sizes).reduce((sum, size) => sum + (size || 0), 0);

/** Parts are sized in their own unit. An ancestor's `--whole` scales them, so a new scale redraws nothing. */
export function stack(sizes, say) {
  const parts = Object.entries(sizes).filter(([, size]) => size > 0);
  const title = parts.map(([name, size]) => `${name} ${say(size)}`).join(", ");
  const part = ([name, size]) => h("i", { "data-kind": name, "--size": size });
  return parts.length > 0 && h("span.stack", { role: "img", title, "aria-label": title }, parts.map(part));
}

export const key = (names) => h("span.key", {}, names.map((name) => h("span", { "data-kind": name }, name)));
