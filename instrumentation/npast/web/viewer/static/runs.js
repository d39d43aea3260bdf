// Runs of an engine: their list, and the page of one.

import { HOME, pageOf, poll, read, runOf } from "./api.js";
import { deleteButton } from "./deleting.js";
import { facts, fill, h, refresh } from "./dom.js";
import { briefMoment, count, duration, moment, plural, speed } from "./format.js";
import { codeBadge } from "./rows.js";
import { visible } from "./spelling.js";
import { findingCard, modelName, outcomeBadge, prose } from "./summary.js";

const NONE = "npast records a run for each engine that `npast run` starts, and for each start-up in an imported log.";

const lasted = ({ start_ns, end_ns }) => duration(start_ns && end_ns && (end_ns - start_ns) / 1e6);

function layers({ runtime: { gpu_layers, n_layers } = {}, crash }) {
  if (gpu_layers == null || crash?.loading) return undefined;
  return n_layers ? `${gpu_layers} of ${n_layers}` : count(gpu_layers);
}

export async function showRuns(main) {
  document.title = "Runs · npast";
  const columns = [
    ["Started", "when", (run) => briefMoment(run.start_ns)],
    ["Model and command", "words", (run) => [h("a", { href: runOf(run.id) }, modelName(run)), h("small", {}, visible(run.view.command))]],
    ["Findings", "codes", (run) => run.findings.map(({ code }) => codeBadge(code))],
    ["GPU layers", "number", layers],
    ["Load", "timing.first", (run) => duration(run.load_ms)],
    ["Lasted", "timing", lasted],
    ["Outcome", "ending", (run) => outcomeBadge(run.outcome)],
  ];
  const head = h("thead", {}, h("tr", {}, columns.map(([name, style]) => h(`th.${style}`, { scope: "col" }, name))));
  const body = h("tbody");
  const table = h("table.card.list", {}, head, body);
  const empty = h("section.card.empty", {}, h("h1", {}, "No runs yet"), h("p", {}, prose(NONE)));
  await poll(async () => {
    const runs = await read("runs");
    refresh(body, runs.map((run) => h("tr", {}, columns.map(([, style, cell]) => h(`td.${style}`, {}, cell(run))))));
    const shown = runs.length ? table : empty;
    if (!shown.isConnected) fill(main, shown);
  }, 2000);
}

export async function showRun(main, actions, name) {
  let query = { id: name, model: new URLSearchParams(location.search).get("model") };
  const page = h("div.run");
  await poll(async () => {
    const run = await read("run", query);
    query = { id: run.id }; // "last" must not move on to another.
    document.title = `${modelName(run)} · run · npast`;
    refresh(page, h("section.card", {}, runHead(run)), runFindings(run), changes(run), setUp(run));
    refresh(actions, run.totals && h("a.button", { href: `${HOME}?run=${run.id}` }, "Its generations"), deleteButton(run.id, "run"));
    if (!page.isConnected) fill(main, page);
    return run.outcome === "running";
  }, 1000);
}

export function runHead(run) {
  const { id, start_ns, engine, launcher, runtime = {}, crash = {}, totals } = run;
  const under = launcher && launcher !== engine && `under ${launcher}`;
  const byline = [h("code", {}, `run ${id}`), moment(start_ns), engine, runtime.version && visible(runtime.version), under];
  return [
    h("h1", {}, modelName(run), outcomeBadge(run.outcome)),
    h("p.byline", {}, byline.filter(Boolean).map((part) => h("span", {}, part))),
    facts("dl.figures", [
      ["Load", duration(run.load_ms)],
      ["Lasted", lasted(run)],
      ["Context", count(runtime.n_ctx)],
      ["Slots", count(runtime.n_slots)],
      ["Layers on a GPU", layers(run)],
      ["Requests", count(totals?.requests)],
      ["Median tok/s", speed(totals?.tokens_per_second?.median)],
      ["Ended by", crash.signal ?? (crash.exit_code && `exit code ${crash.exit_code}`)],
    ]),
  ];
}

function runFindings({ findings, crash }) {
  const requests = (crash?.requests ?? []).map((id) => [" ", h("a", { href: pageOf(id) }, h("code", {}, visible(id)))]);
  const atWork = requests.length > 0 && h("p.note", {}, `It ended in ${plural(requests.length, "request")}:`, requests);
  return h("div.findings", {}, findings.map((finding) => findingCard(finding)), atWork);
}

function changes({ view: { earlier, changes } }) {
  if (!earlier) return null;
  const cell = (value) => h("td", {}, value == null ? h("span.absent", {}, "none") : visible(value));
  const rows = changes.map(([name, before, now]) => h("tr", {}, h("th", { scope: "row" }, visible(name)), cell(before), cell(now)));
  const head = h("thead", {}, h("tr", {}, ["", "Then", "Now"].map((name) => h("th", { scope: "col" }, name))));
  return h(
    "section.card",
    {},
    h("h2", {}, "Since ", h("a", { href: runOf(earlier) }, "this model's last run")),
    rows.length ? h("table.differences", {}, head, h("tbody", {}, rows)) : h("p.absent", {}, "Nothing has changed."),
  );
}

function setUp({ variables = {}, settings = {}, view }) {
  const command = (title, text) => text && [h("h3", {}, title), h("pre", {}, visible(text))];
  const group = (title, values) => {
    const pairs = Object.entries(values).map(([name, value]) => [visible(name), visible(value || "set")]);
    return pairs.length > 0 && h("div", {}, h("h3", {}, title), facts("dl.settings", pairs));
  };
  return h(
    "section.card",
    {},
    h("h2", {}, "How it was started"),
    command("Command", view.command),
    command("Started by", view.launcher_command),
    h("div.columns", {}, group("Memory", view.placement), group("Settings", settings), group("Environment", variables)),
  );
}
