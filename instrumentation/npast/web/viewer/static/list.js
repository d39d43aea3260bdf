// Recent and running generations. The filters live in the address, so a search can be linked to.

import { HOME, pageOf, poll, read, status } from "./api.js";
import { fill, h, refresh } from "./dom.js";
import { briefMoment, count, moment, speed } from "./format.js";
import { visible } from "./spelling.js";
import { outcomeBadge } from "./summary.js";

const PAGE = 50;
const OUTCOMES = ["running", "ok", "cancelled", "rejected", "error", "interrupted"];
const HEADINGS = ["Time", "Prompt", "Findings", "Model", "In", "Out", "Tok/s", "Outcome"];

export async function showList(main) {
  const address = new URLSearchParams(location.search);
  const picked = new Set(address.getAll("pick"));
  const rows = new Map();
  let asked = 0;

  const search = h("input", { type: "search", placeholder: "Search prompts and answers" });
  const filters = { search, model: h("select"), finding: h("select"), outcome: h("select") };
  const body = h("tbody");
  const headings = HEADINGS.map((name) => h("th", { scope: "col" }, name));
  const pick = h("th", { scope: "col", "aria-label": "Compare" });
  const table = h("table.card.list", {}, h("thead", {}, h("tr", {}, pick, headings)), body);
  const [comparing, below] = [h("span.comparing"), h("div.below")];
  const toolbar = h("div.toolbar", { role: "search" }, Object.values(filters), comparing);

  const go = (changes) => {
    for (const [name, value] of Object.entries(changes)) {
      if (value) address.set(name, value);
      else address.delete(name);
    }
    history.replaceState(null, "", `${HOME}${address.size ? "?" : ""}${address}`);
    load().catch((error) => (status.textContent = error.message));
  };
  for (const [name, input] of Object.entries(filters)) {
    input.setAttribute("aria-label", name);
    input.addEventListener("input", () => {
      clearTimeout(input.timer);
      input.timer = setTimeout(() => go({ [name]: input.value, before: null }), 120);
    });
  }
  search.value = address.get("search") ?? "";

  function choose(id, chosen) {
    if (chosen) picked.add(id);
    else picked.delete(id);
    if (picked.size > 2) picked.delete([...picked][0]);
    for (const [id, row] of rows) row.querySelector("input").checked = picked.has(id);
    const [a, b] = picked;
    const href = `${HOME}compare?${new URLSearchParams({ a, b })}`;
    refresh(comparing, b ? h("a.button.primary", { href }, "Compare") : a && "Tick one more to compare");
  }

  async function load() {
    const mine = ++asked;
    const found = await read("generations", { ...Object.fromEntries(address), limit: PAGE + 1 });
    if (mine !== asked) return; // A later search has overtaken this one.
    const choices = { model: found.models, finding: found.findings, outcome: OUTCOMES };
    for (const [name, values] of Object.entries(choices)) {
      offer(filters[name], name, values, address.get(name) ?? "");
    }
    const shown = found.generations.slice(0, PAGE);
    place(body, rows, shown, choose);
    choose(null, false);
    const filtered = [...Object.keys(filters), "before"].some((name) => address.has(name));
    const turn = (label, before) => h("button.button", { onclick: () => go({ before }), "data-before": before }, label);
    table.hidden = shown.length === 0;
    toolbar.hidden = table.hidden && !filtered;
    refresh(
      below,
      table.hidden && (filtered ? h("p.absent", {}, "No generation matches.") : firstSteps()),
      address.has("before") && turn("Newest", null),
      found.generations.length > PAGE && turn("Older", shown.at(-1).seq),
    );
    if (!table.isConnected) fill(main, toolbar, table, below);
  }
  await poll(load, 1000);
}

function offer(select, name, values, chosen) {
  const all = [...new Set([...values, chosen])].filter(Boolean);
  const options = all.map((value) => h("option", { value }, visible(value)));
  refresh(select, h("option", { value: "" }, `Any ${name}`), options);
  if (select !== document.activeElement) select.value = chosen;
}

/** Rows that stay are not moved or rebuilt, so that the keyboard keeps its place. */
function place(body, rows, summaries, choose) {
  const ids = new Set(summaries.map(({ id }) => id));
  for (const [id, row] of rows) if (!ids.has(id)) rows.delete(id), row.remove();
  summaries.forEach((summary, at) => {
    const { id } = summary;
    if (!rows.has(id)) {
      const onchange = (event) => choose(id, event.target.checked);
      const box = h("input", { type: "checkbox", "aria-label": `Compare ${id}`, onchange });
      rows.set(id, h("tr", {}, h("td", {}, box), HEADINGS.map(() => h("td"))));
    }
    const row = rows.get(id);
    cells(summary).forEach((content, column) => refresh(row.cells[column + 1], content));
    if (body.children[at] !== row) body.insertBefore(row, body.children[at] ?? null);
  });
}

function cells(summary) {
  const { id, preview, redacted, findings, model, token_count, capture } = summary;
  const time = summary.start_ns ?? summary.end_ns;
  const unseen = h("span.absent", {}, redacted ? "content off" : "prompt not recorded");
  return [
    h("span", { title: moment(time) }, briefMoment(time)),
    h("a", { href: pageOf(id) }, preview ? visible(preview) : unseen),
    findings.map((code) => h("code.code", {}, code)),
    model && visible(model),
    count(summary.prompt_count),
    (token_count > 0 || capture !== "log") && count(token_count),
    speed(summary.tokens_per_second),
    outcomeBadge(summary.outcome),
  ];
}

function firstSteps() {
  const ways = [
    ["A small model, to try it", "npast demo"],
    ["Your own llama-server", "npast run -- llama-server -m model.gguf"],
    ["llama-cpp-python", "npast.instrument(store=True)"],
    ["A log that you already have", "npast import server.log"],
  ];
  return h(
    "section.card.empty",
    {},
    h("h1", {}, "No generations yet"),
    h("p", {}, "Send this server a request, or record one in any of these ways. It will appear here."),
    h("dl", {}, ways.map(([what, how]) => [h("dt", {}, what), h("dd", {}, h("code", {}, how))])),
  );
}
