// Build elements. A string child always becomes a text node, so a token can never be markup.

/** `h("a.button.quiet", {href, onclick}, ...children)`. Absent children and attributes are skipped. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Like `fill`, but an element that would look the same keeps its nodes, focus and selection. */
export function refresh(element, ...children) {
  const next = element.cloneNode();
  fill(next, ...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/** A list of `[name, value]` pairs, without those whose value is unknown. */
export function facts(selector, pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false);
  const entry = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h(selector, {}, known.map(entry));
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}
