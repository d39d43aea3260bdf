// One turn of a conversation: its findings, its calls, and what changed since the turn before.

import { pageOf } from "./api.js";
import { facts, h } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { spell, visible } from "./spelling.js";
import { findingCards, outcomeBadge } from "./summary.js";

const TAGS = { same: "span", added: "ins", removed: "del" };
const ARGUMENT_CHARACTERS = 600;

/** `summary` is its row of the time line, and `told` what the server says of it beyond that. */
export function turnPanel(summary, told) {
  const page = pageOf(summary.id);
  const linkTo = ({ token_index }) => token_index != null && h("a.jump", { href: `${page}#t${token_index}` }, `Token ${count(token_index)} →`);
  const title = h("h2", {}, summary.label ? `Turn ${summary.label}${summary.thread ? " of a sub-agent" : ""}` : `A ${summary.purpose ?? "turn"}`);
  const figures = facts("dl.figures", [
    ["Load", duration(summary.load_ms)],
    ["Queue", duration(summary.queue_ms)],
    ["Prompt", duration(summary.prompt_ms)],
    ["Answer", duration(summary.predict_ms)],
    ["In", count(summary.prompt_count)],
    ["Cached", count(summary.cached)],
    ["Out", count(summary.token_count)],
  ]);
  const head = h("header", {}, title, outcomeBadge(summary.outcome), h("small", {}, moment(summary.start_ns)), h("a.jump", { href: page }, "Its tokens →"));
  return [
    h("section.card", {}, head, figures),
    findingCards(told, linkTo),
    h("section.card.changes", {}, h("h2", {}, "Since the turn before"), changeList(summary, told.changes, page)),
    told.tool_calls.length > 0 && h("section.card", {}, h("h2", {}, "Tool calls"), told.tool_calls.map(call)),
  ];
}

function call({ name, arguments: given = "" }) {
  if (name == null && !given) return h("p.absent", {}, "Its name and arguments were not recorded.");
  const shown = given.slice(0, ARGUMENT_CHARACTERS) + (given.length > ARGUMENT_CHARACTERS ? "…" : "");
  return h("p.passages", {}, h("b", {}, visible(name ?? "")), " ", visible(shown));
}

function changeList({ continues, turn }, found, page) {
  if (!turn) return h("p.absent", {}, "This request is beside the turns, and is not compared with them.");
  if (!continues) return h("p.absent", {}, "This is the first turn.");
  if (!found) return h("p.absent", {}, "The turn before is no longer stored, or one of the prompts is not known.");
  return [found.changes.map((change) => changeItem(change, page)), found.left_out && h("p.absent", {}, `And ${count(found.left_out)} more.`)];
}

function changeItem({ what, kind, segments, tokens, start, passages = [] }, page) {
  const name = segments > 1 ? plural(segments, "segment") : kind ? h("b", { "data-kind": kind }, kind) : "the prompt";
  const size = tokens != null && plural(tokens, "token");
  const linked = start != null && passages.length > 0;
  return h(
    "div.change",
    { "data-what": what },
    h("header", {}, h("span.what", {}, what === "unknown" ? "new or changed" : what), name, h(linked ? "a" : "small", { href: linked && `${page}#p${start}` }, size)),
    passages.length > 0 && h("p.passages", {}, passages.map(({ mark, text }) => h(TAGS[mark], {}, what === "edited" && mark !== "same" ? spell(text) : visible(text)))),
  );
}
