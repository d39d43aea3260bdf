// Recent and running generations, or their conversations. The filters live in the address, so a search can be linked to.

import { HOME, forgetKeyButton, poll, read, status } from "./api.js";
import { fill, h, refresh } from "./dom.js";
import { CONVERSATIONS, GENERATIONS } from "./rows.js";
import { visible } from "./spelling.js";
import { welcome } from "./welcome.js";

const PAGE = 50;
const AGES = { "15m": "Last 15 minutes", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days" };
const ORDERS = { duration: "Slowest first", first_token: "Slowest to first token" };
const FIRST_PAGE = { before: null, skip: null };

export async function showList(main) {
  const address = new URLSearchParams(location.search);
  const picked = new Set(address.getAll("pick"));
  const rows = new Map();
  const kind = address.get("grouped") ? CONVERSATIONS : GENERATIONS;
  const about = await read("about");
  let [asked, awaited] = [0, false];

  const search = h("input", { type: "search", placeholder: "Search prompts and answers" });
  const menus = ["model", "client", "finding", "outcome", "since", "sort"];
  const filters = { search, ...Object.fromEntries(menus.map((name) => [name, h("select")])) };
  const body = h("tbody");
  const headings = kind.columns.map(({ name, style, sort }) => {
    const label = sort ? h("button", { onclick: () => go({ sort: sort === "newest" ? null : sort, ...FIRST_PAGE }) }, name) : name;
    return h(`th.${style}`, { scope: "col", "data-sort": sort }, label);
  });
  const pick = kind.compared && h("th", { scope: "col", "aria-label": "Compare" });
  const slowest = h("button.link", { onclick: () => go({ since: "1h", sort: "duration", ...FIRST_PAGE }) }, "Slowest of the last hour");
  const table = h("table.card.list", {}, h("thead", {}, h("tr", {}, pick, headings)), body);
  const [comparing, below] = [h("span.comparing"), h("div.below")];
  // Only a link sets these two, so they have no menu.
  const narrowed = (name, label) => {
    const onclick = ({ target }) => (target.remove(), go({ [name]: null, ...FIRST_PAGE }));
    return address.has(name) && h("button.button", { onclick }, `${label} ${visible(address.get(name).slice(0, 8))} ✕`);
  };
  const toolbar = h("div.toolbar", { role: "search" }, Object.values(filters), slowest, narrowed("run", "Run"), narrowed("part", "Much time in"), comparing);

  const newer = h("button.button.primary.newer", { hidden: true, onclick: () => go({}) });

  // Going back to this page finds it as it was left.
  const remember = () => history.replaceState({ scrollY }, "", `${HOME}${address.size ? "?" : ""}${address}`);
  history.scrollRestoration = "manual";
  addEventListener("scrollend", remember);
  body.addEventListener("click", remember);

  // Each page of rows is a step that Back undoes.
  addEventListener("popstate", () => location.reload());
  const go = (changes, isStep = false) => {
    if (isStep) history.pushState(null, "");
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
      const apply = () => go({ [name]: input.value, ...FIRST_PAGE });
      if (input === search) input.timer = setTimeout(apply, 120);
      else apply();
    });
  }
  search.value = address.get("search") ?? "";

  function choose(id, chosen) {
    if (!kind.compared) return;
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
    for (const link of document.querySelectorAll("nav a[data-list]")) link.search = keptFilters(address, link.dataset.list);
    const chosen = (name) => address.get(name) ?? "";
    for (const name of ["model", "client", "finding", "outcome"]) {
      offer(filters[name], `Any ${name}`, found[`${name}s`].map((value) => [value, value]), chosen(name));
    }
    offer(filters.since, "Any time", Object.entries(AGES), chosen("since"));
    offer(filters.sort, "Newest first", Object.entries(ORDERS), chosen("sort"));
    for (const heading of headings) heading.ariaSort = heading.dataset.sort === (chosen("sort") || "newest") ? "descending" : null;
    const listed = found[`${kind.noun}s`];
    const shown = listed.slice(0, PAGE);
    const held = !awaited && rows.size > 0 && (table.matches(":hover") || scrollY > 0);
    const waiting = held ? shown.filter((item) => !rows.has(kind.key(item))).length : 0;
    awaited = false;
    newer.hidden = waiting === 0;
    newer.textContent = `Show ${waiting}${waiting === PAGE ? "+" : ""} new`;
    // A row that no longer passes the filters has changed, and must not go on saying what it was.
    const gone = [...rows.keys()].some((id) => !listed.some((item) => kind.key(item) === id)) && listed.length <= PAGE;
    const moved = [...body.children].some((row, at) => row !== (shown[at] && rows.get(kind.key(shown[at]))));
    if (gone) for (const [id, row] of rows) if (!shown.some((item) => kind.key(item) === id)) rows.delete(id), row.remove();
    if (waiting || (held && moved && shown.length === rows.size)) {
      return shown.forEach((item) => rows.has(kind.key(item)) && write(rows.get(kind.key(item)), kind, item));
    }
    place(body, rows, kind, shown, choose);
    choose(null, false);
    const filtered = [...Object.keys(filters), "run", "part", "before", "skip"].some((name) => address.has(name));
    const turn = (label, to) => h("button.button", { onclick: () => go(to, true), "data-to": to.before ?? to.skip }, label);
    const byArrival = kind === GENERATIONS && !chosen("sort");
    const next = () => (byArrival ? { before: shown.at(-1).seq } : { skip: Number(chosen("skip")) + PAGE });
    table.hidden = shown.length === 0;
    toolbar.hidden = table.hidden && !filtered;
    refresh(
      below,
      table.hidden && (filtered ? h("p.absent", {}, `No ${kind.noun} matches.`) : welcome(about)),
      (address.has("before") || address.has("skip")) && turn(chosen("sort") ? "Slowest" : "Newest", FIRST_PAGE),
      listed.length > PAGE && turn(chosen("sort") ? "Quicker" : "Older", next()),
    );
    if (table.isConnected) return;
    fill(main, toolbar, newer, table, below, h("div.below", {}, forgetKeyButton()));
    scrollTo(0, history.state?.scrollY ?? 0);
  }
  await poll(() => load(false), 1000);
}

/** Going between generations and conversations keeps what is being looked for. */
function keptFilters(address, grouped) {
  const kept = [...address].filter(([name]) => !["grouped", "pick", ...Object.keys(FIRST_PAGE)].includes(name));
  return new URLSearchParams(grouped ? [["grouped", grouped], ...kept] : kept);
}

/** `choices` are pairs of a value and its label. */
function offer(select, none, choices, chosen) {
  // Its menu may be open, and new options would move or change what is chosen there.
  if (select === document.activeElement) return;
  const all = new Map([["", none], ...choices]);
  if (!all.has(chosen)) all.set(chosen, chosen);
  refresh(select, [...all].map(([value, label]) => h("option", { value }, visible(label))));
  select.value = chosen;
}

/** Rows that stay are not moved or rebuilt, so that the keyboard keeps its place. */
function place(body, rows, kind, items, choose) {
  const ids = new Set(items.map(kind.key));
  for (const [id, row] of rows) if (!ids.has(id)) rows.delete(id), row.remove();
  items.forEach((item, at) => {
    const id = kind.key(item);
    if (!rows.has(id)) {
      const onchange = (event) => choose(id, event.target.checked);
      const box = kind.compared && h("td", {}, h("input", { type: "checkbox", "aria-label": `Compare ${id}`, onchange }));
      rows.set(id, h("tr", {}, box, kind.columns.map(({ style }) => h(`td.${style}`))));
    }
    const row = rows.get(id);
    write(row, kind, item);
    if (body.children[at] !== row) body.insertBefore(row, body.children[at] ?? null);
  });
}

function write(row, { columns, compared }, item) {
  columns.forEach(({ cell }, at) => refresh(row.cells[at + Number(compared)], cell(item)));
}
