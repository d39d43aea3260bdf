// Two generations side by side: what differs, and where they first part.

import { pageOf, read } from "./api.js";
import { allowBranches } from "./branching.js";
import { Cursor, reveal } from "./cursor.js";
import { fill, h } from "./dom.js";
import { percent, setting } from "./format.js";
import { inspectPromptToken, inspectToken } from "./inspector.js";
import { markEnd } from "./marks.js";
import { BIG_CHANGE, changeScale, scale } from "./measures.js";
import { visible } from "./spelling.js";
import { byline, modelName, outcomeBadge } from "./summary.js";
import { TokenText } from "./text.js";

const PARTS = {
  prompt: { title: "Prompt", noun: "prompts", of: (g) => g.prompt, inspect: inspectPromptToken },
  output: { title: "Answer", noun: "answers", of: (g) => g, inspect: inspectToken },
};

export async function showComparison(main, address) {
  const [{ a, b, comparison, verdicts }, about] = await Promise.all([read("compare", Object.fromEntries(address)), read("about")]);
  if (about.generates) allowBranches(true);
  document.title = "Compare · npast";
  const shown = [];
  const rescored = [a, b].some((one) => one.derived?.kind === "rescore") && comparison.prompt.status === "same";
  const change = rescored && comparison.output.status === "same" && changeScale(a.tokens, b.tokens);
  const legend = `Shaded by how far each token's probability moved, in full at ${percent(BIG_CHANGE)}.`;
  const extras = { prompt: edits(comparison.prompt_edits), output: change && h("p.note", {}, legend) };
  const part = (name) => {
    const parting = comparison[name];
    const sides = [a, b].map((generation) => side(generation, PARTS[name], parting, shown, name === "output" && change));
    const heading = h("summary", {}, h("h2", {}, `The ${PARTS[name].noun} ${verdicts[name]}`));
    const open = name === "output" || parting.status !== "same";
    return h(`details.part.${name}`, { open }, heading, extras[name], h("div.pair", {}, sides));
  };
  const heads = h("div.pair", {}, head("A", a), head("B", b));
  const parts = [differences(comparison), comparison.doubts.map((doubt) => h("p.note", {}, doubt)), part("prompt"), part("output")];
  fill(main, h("div.comparison", {}, heads, parts));
  // Each text scrolls in its own box, and the page should stay at its top.
  for (const place of shown) reveal(place, 0);
  scrollTo(0, 0);
}

function head(letter, generation) {
  const link = h("a", { href: pageOf(generation.id) }, modelName(generation));
  const title = h("h1", {}, h("span.letter", {}, letter), link, outcomeBadge(generation.outcome));
  return h("header", {}, title, h("p.byline", {}, byline(generation)));
}

function differences({ differences: found, doubts }) {
  const agreed = doubts.length ? "No difference in the settings is recorded" : "The settings are the same";
  if (found.length === 0) return h("h2", {}, agreed);
  const cell = (value) => h("td", {}, value == null ? h("span.absent", {}, "not set") : visible(setting(value)));
  const row = ({ name, a, b }) => h("tr", {}, h("th", { scope: "row" }, name), cell(a), cell(b));
  const heading = h("tr", {}, ["What differs", "A", "B"].map((name) => h("th", {}, name)));
  return h("table.card.differences", {}, h("thead", {}, heading), h("tbody", {}, found.map(row)));
}

/** The texts below show only the first place where the prompts part. */
function edits(found) {
  const row = ({ line, a, b }) => h("tr", {}, h("th", { scope: "row" }, `line ${line}`), [a, b].map((text) => h("td", {}, visible(text))));
  return found.length > 1 && h("table.card.differences", {}, h("tbody", {}, found.map(row)));
}

function side(generation, { title, of, inspect }, { index, last_index = index }, shown, change) {
  const { tokens = [], text } = of(generation);
  if (tokens.length === 0 || (text && index == null)) {
    const body = text ? h("div.text.plain", {}, visible(text)) : h("p.absent", {}, generation.redacted ? "Content was off." : "Not recorded.");
    return h("section.card", {}, h("div.scroll", {}, body));
  }
  const mark = (span, position) => {
    span.classList.toggle("agreed", position < index);
    span.classList.toggle("found", position >= index && position <= last_index);
    if (of(generation) === generation) markEnd(generation, span, position);
  };
  const words = new TokenText(title, tokens, mark);
  words.paint(change || scale("probability", tokens));
  const inspector = h("div.inspector");
  const go = (position) => cursor.jump({ text: words, position });
  const cursor = new Cursor((place) => place && fill(inspector, inspect(generation, words, place.position, go)));
  const place = { text: words, position: Math.min(last_index ?? 0, tokens.length - 1) };
  cursor.watch(words);
  cursor.rest(place);
  shown.push(place);
  const ended = index >= tokens.length && h("p.note", {}, "This one had ended by then.");
  return h("section.card", {}, h("div.scroll", {}, words.element), ended, inspector);
}
