// A box to paste a log into, and what the server makes of it.

import { act } from "./api.js";
import { fill, h } from "./dom.js";
import { count, plural } from "./format.js";
import { GenerationView } from "./generation.js";
import { runHead } from "./runs.js";
import { visible } from "./spelling.js";
import { byline, figures, findingCard, findingCards, outcomeBadge, prose } from "./summary.js";

const ABOUT =
  "From llama-server, Ollama, LM Studio, koboldcpp, llama-cpp-python or text-generation-webui: " +
  "any part of a log, or a saved response. It goes to this server, and is not stored.";

export function showPasteBox(main) {
  const box = h("textarea", { "aria-label": "Log", rows: 12, wrap: "off", spellcheck: "false", required: true });
  const button = h("button.button.primary", {}, "Explain");
  const result = h("div.explained", { "aria-live": "polite" });
  const onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      fill(result, explanation(await act("explain", box.value)));
    } catch (error) {
      fill(result, h("p.finding", { role: "alert" }, prose(error.message)));
    }
    button.disabled = false;
  };
  const form = h("form.card", { onsubmit }, h("h1", {}, "Explain a log"), h("p.absent", {}, ABOUT), box, button);
  fill(main, h("div.paste", {}, form, result));
  box.focus();
}

function explanation({ causes, runs, lines, count: all, generations, markdown }) {
  const left = all - generations.length;
  const report = h("textarea", { "aria-label": "Report", rows: 12, readonly: true }, markdown);
  report.addEventListener("focus", () => report.select());
  const where = ({ is_of_run, count: times }) => h("span.cause", {}, `in ${plural(times, is_of_run ? "run" : "request")}`);
  return [
    h("div.findings.causes", {}, causes.map((cause) => findingCard(cause.finding, where(cause)))),
    h(
      "section.card",
      {},
      h("ul", {}, lines.map((line) => h("li", {}, prose(visible(line))))),
      h("details", {}, h("summary", {}, "For a bug report, without prompts or answers"), report),
    ),
    runs.map((run) => h("section.card", {}, runHead(run))),
    generations.map(([number, generation]) => request(number, generation)),
    left > 0 && h("p.absent", {}, `${count(left)} more are not shown. npast explain prints them all.`),
  ];
}

function request(number, generation) {
  const card = h("section.card");
  const showTokens = () => {
    const tokens = [];
    const view = new GenerationView(tokens);
    const hide = h("button.button", { onclick: () => (open.replaceWith(card), card.querySelector("button").focus()) }, "Hide the tokens");
    const open = h("div.reading", {}, h("div", {}, hide), view.element);
    card.replaceWith(open);
    hide.focus();
    for (const token of generation.tokens) tokens.push(token);
    view.update({ ...generation, tokens });
  };
  const hasText = generation.text || generation.tokens.some((token) => !token.missing);
  fill(
    card,
    h("h1", {}, `Request ${number}`, outcomeBadge(generation.outcome)),
    h("p.byline", {}, byline(generation)),
    figures(generation),
    h("div.findings", {}, findingCards(generation, () => null)),
    hasText && h("button.button", { onclick: showTokens }, "Show the tokens"),
  );
  return card;
}
