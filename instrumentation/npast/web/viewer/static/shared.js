// The start of a shared file, which carries its generation with it.

import { h } from "./dom.js";
import { frame } from "./frame.js";
import { GenerationView } from "./generation.js";

let theme = null;
const storage = { getItem: () => theme, setItem: (_, value) => (theme = value) };
const generation = JSON.parse(document.getElementById("generation").textContent);
const tokens = [];
const view = new GenerationView(tokens);

frame(null, storage, h("span.status", {}, "A shared generation")).append(view.element);
for (const token of generation.tokens) tokens.push(token);
if (generation.outcome === "running") {
  generation.outcome = "unfinished";
  generation.notes = [...(generation.notes ?? []), "This file was saved before the generation had ended."];
}
view.update({ ...generation, tokens });
