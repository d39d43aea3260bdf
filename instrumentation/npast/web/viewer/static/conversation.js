// The page of one conversation, which grows as its turns come. `#ID` chooses a turn.

import { poll, read, status } from "./api.js";
import { facts, fill, h, refresh } from "./dom.js";
import { count, duration, moment, percent } from "./format.js";
import { codeBadge, previewText } from "./rows.js";
import { visible } from "./spelling.js";
import { Timeline } from "./timeline.js";
import { turnPanel } from "./turn.js";

const NARROW = matchMedia("(max-width: 1100px)");

export async function showConversation(main, name) {
  const [title, timeline] = [h("header.title"), new Timeline()];
  const panel = h("aside.chosen", { "aria-label": "Turn" });
  const page = h("div.conversation", {}, title, timeline.element, panel);
  let [turns, focus, shown] = [[], null, null];

  const chosen = () => turns.find(({ id }) => `#${encodeURIComponent(id)}` === location.hash) ?? turns.find(({ id }) => id === focus);
  const choose = (turn) => {
    history.replaceState(null, "", `#${encodeURIComponent(turn.id)}`);
    show(true).catch((error) => (status.textContent = error.message));
  };

  async function show(reveal) {
    const turn = chosen() ?? turns.at(-1);
    const row = timeline.select(turn.id);
    // On a narrow screen it opens below its row.
    const home = NARROW.matches ? row : page;
    if (panel.parentNode !== home) home.append(panel);
    if (reveal) row.firstChild.scrollIntoView({ block: NARROW.matches ? "start" : "nearest" });
    const wanted = `${turn.id} ${turn.outcome} ${turn.prompt_count} ${turn.continues}`;
    if (wanted === shown) return;
    shown = wanted;
    panel.ariaBusy = "true";
    try {
      const told = await read("turn", { id: turn.id });
      if (wanted !== shown) return; // Another turn was chosen meanwhile.
      fill(panel, turnPanel(turn, told));
      panel.ariaBusy = null;
    } catch (error) {
      shown = null;
      throw error;
    }
  }

  addEventListener("hashchange", () => choose(chosen()));
  NARROW.addEventListener("change", () => choose(chosen()));
  const turnAt = ({ target }) => turns.findIndex(({ id }) => target.closest("a.turn")?.hash === `#${encodeURIComponent(id)}`);
  // Not by the link itself, or going back would visit every turn that was looked at.
  timeline.element.addEventListener("click", (event) => {
    if (turnAt(event) < 0 || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    choose(turns[turnAt(event)]);
  });
  timeline.element.addEventListener("keydown", (event) => {
    const next = turnAt(event) >= 0 && turns[turnAt(event) + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    choose(next);
    timeline.select(next.id).firstChild.focus();
  });

  await poll(async () => {
    const found = await read("conversation", { id: name });
    const opening = !page.isConnected;
    // "last" must not move on to another, nor the focus while it is being read.
    const byId = new Map(found.turns.map((turn) => [turn.id, turn]));
    turns = found.rows.map((row) => ({ ...byId.get(row.id), ...row }));
    [name, focus] = [found.totals.conversation, focus ?? found.focus];
    document.title = `Conversation ${visible(name)} · npast`;
    refresh(title, heading(found.totals, turns));
    timeline.update(turns);
    if (opening) fill(main, page);
    await show(opening);
  }, 1500);
}

function heading(totals, turns) {
  const { conversation, client, model, start_ns, findings } = totals;
  const about = [h("code", {}, visible(conversation)), moment(start_ns), client && visible(client), model && visible(model)];
  // A link leads to the turn that is meant, among hundreds.
  const to = (turn, ...content) => h("a", { href: `#${encodeURIComponent(turn.id)}` }, content);
  const slowest = (some) => some.reduce((worst, turn) => ((turn.duration_ms ?? 0) > (worst.duration_ms ?? 0) ? turn : worst));
  const inTools = turns.reduce((sum, { between, between_ms }) => sum + (between === "tools" ? between_ms : 0), 0);
  const codes = Object.entries(findings).map(([code, times]) => to(slowest(turns.filter((turn) => turn.findings.includes(code))), codeBadge(code, times)));
  return [
    h("div", {}, h("h1", { dir: "auto" }, previewText(turns.find(({ purpose }) => !purpose) ?? turns[0])), h("p.byline", {}, about.filter(Boolean).map((part) => h("span", {}, part)))),
    facts("dl.figures", [
      ["Turns", count(totals.turns)],
      ["In the engine", duration(totals.duration_ms)],
      ["In tools", inTools > 0 && duration(inTools)],
      ["Slowest turn", totals.longest_duration_ms != null && to(slowest(turns), duration(totals.longest_duration_ms))],
      ["Cached", percent(totals.cache_reuse)],
      ["Findings", codes.length > 0 && codes],
    ]),
  ];
}
