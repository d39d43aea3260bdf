// Recent and running generations. The filters live in the address, so a search can be linked to.

import { HOME, forgetKeyButton, pageOf, poll, read, status } from "./api.js";
import { fill, h, refresh } from "./dom.js";
import { briefMoment, count, moment, speed } from "./format.js";
import { visible } from "./spelling.js";
import { outcomeBadge } from "./summary.js";
import { welcome } from "./welcome.js";

const PAGE = 50;
const HEADINGS = ["Time", "Prompt", "Findings", "Model", "In", "Out", "Tok/s", "Outcome"];

export async function showList(main) {
  const address = new URLSearchParams(location.search);
  const picked = new Set(address.getAll("pick"));
  const rows = new Map();
  const about = await read("about");
  let [asked, awaited] = [0, false];

  const search = h("input", { type: "search", placeholder: "Search prompts and answers" });
  const filters = { search, model: h("select"), finding: h("select"), outcome: h("select") };
  const body = h("tbody");
  const headings = HEADINGS.map((name) => h("th", { scope: "col" }, name));
  const pick = h("th", { scope: "col", "aria-label": "Compare" });
  const table = h("table.card.list", {}, h("thead", {}, h("tr", {}, pick, headings)), body);
  const [comparing, below] = [h("span.comparing"), h("div.below")];
  const toolbar = h("div.toolbar", { role: "search" }, Object.values(filters), comparing);

  const newer = h("button.button.primary.newer", { hidden: true, onclick: () => go({}) });

  // Going back to this page finds it as it was left.
  const remember = () => history.replaceState({ scrollY }, "", `${HOME}${address.size ? "?" : ""}${address}`);
  history.scrollRestoration = "manual";
  addEventListener("scrollend", remember);
  body.addEventListener("click", remember);

  const go = (changes) => {
    for (const [name, value] of Object.entries(changes)) {
      if (value) address.set(name, value);
      else address.delete(name);
    }
    scrollTo(0, 0);
    remember();
    load(true).catch((error) => (status.textContent = error.message));
  };
  for (const [name, input] of Object.entries(filters)) {
    input.setAttribute("aria-label", name);
    input.addEventListener("input", () => {
      clearTimeout(input.timer);
      const apply = () => go({ [name]: input.value, before: null });
      if (input === search) input.timer = setTimeout(apply, 120);
      else apply();
    });
  }
  search.value = address.get("search") ?? "";

  function choose(id, chosen) {
    if (chosen) picked.add(id);
    else picked.delete(id);
    if (picked.size > 2) picked.delete([...picked][0]);
    address.delete("pick");
    for (const id of picked) address.append("pick", id);
    if (id) remember();
    for (const [id, row] of rows) row.querySelector("input").checked = picked.has(id);
    const [a, b] = picked;
    const href = `${HOME}compare?${new URLSearchParams({ a, b })}`;
    refresh(comparing, b ? h("a.button.primary", { href }, "Compare") : a && "Tick one more to compare");
  }

  /** Unless the user `wanted` them, new rows wait while they would move those that are being read. */
  async function load(wanted) {
    const mine = ++asked;
    awaited ||= wanted;
    const found = await read("generations", { ...Object.fromEntries(address), limit: PAGE + 1 });
    if (mine !== asked) return; // A later search has overtaken this one.
    const choices = { model: found.models, finding: found.findings, outcome: found.outcomes };
    for (const [name, values] of Object.entries(choices)) {
      offer(filters[name], name, values, address.get(name) ?? "");
    }
    const shown = found.generations.slice(0, PAGE);
    const held = !awaited && rows.size > 0 && (table.matches(":hover") || scrollY > 0);
    const waiting = held ? shown.filter(({ id }) => !rows.has(id)).length : 0;
    awaited = false;
    newer.hidden = waiting === 0;
    newer.textContent = `Show ${waiting}${waiting === PAGE ? "+" : ""} new`;
    if (waiting) return shown.forEach((summary) => rows.has(summary.id) && write(rows.get(summary.id), summary));
    place(body, rows, shown, choose);
    choose(null, false);
    const filtered = [...Object.keys(filters), "before"].some((name) => address.has(name));
    const turn = (label, before) => h("button.button", { onclick: () => go({ before }), "data-before": before }, label);
    table.hidden = shown.length === 0;
    toolbar.hidden = table.hidden && !filtered;
    refresh(
      below,
      table.hidden && (filtered ? h("p.absent", {}, "No generation matches.") : welcome(about)),
      address.has("before") && turn("Newest", null),
      found.generations.length > PAGE && turn("Older", shown.at(-1).seq),
    );
    if (table.isConnected) return;
    fill(main, toolbar, newer, table, below, h("div.below", {}, forgetKeyButton()));
    scrollTo(0, history.state?.scrollY ?? 0);
  }
  await poll(() => load(false), 1000);
}

function offer(select, name, values, chosen) {
  // Its menu may be open, and new options would move or change what is chosen there.
  if (select === document.activeElement) return;
  const all = [...new Set([...values, chosen])].filter(Boolean);
  const options = all.map((value) => h("option", { value }, visible(value)));
  refresh(select, h("option", { value: "" }, `Any ${name}`), options);
  select.value = chosen;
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
    write(row, summary);
    if (body.children[at] !== row) body.insertBefore(row, body.children[at] ?? null);
  });
}

function write(row, summary) {
  cells(summary).forEach((content, column) => refresh(row.cells[column + 1], content));
}

function matched({ where, before, text, after }) {
  const words = [visible(before), h("mark", {}, visible(text)), visible(after)];
  return h("p.match", {}, h("span.absent", {}, `${where}: `), h("bdi", {}, words));
}

function cells(summary) {
  const { id, preview, redacted, findings, model, token_count, capture, match, processed } = summary;
  const time = summary.start_ns ?? summary.end_ns;
  const unseen = h("span.absent", {}, redacted ? "content off" : "prompt not recorded");
  return [
    h("span", { title: moment(time) }, briefMoment(time)),
    [h("a", { href: pageOf(id), dir: "auto" }, preview ? visible(preview) : unseen), match && matched(match)],
    findings.map((code) => h("code.code", {}, code)),
    model && visible(model),
    [processed != null && h("span.absent", { title: "Processed" }, `${count(processed)} of `), count(summary.prompt_count)],
    (token_count > 0 || capture !== "log") && count(token_count),
    speed(summary.tokens_per_second),
    outcomeBadge(summary.outcome),
  ];
}
