// The columns of the list, for generations and for conversations.

import { conversationOf, pageOf, turnOf } from "./api.js";
import { h } from "./dom.js";
import { briefMoment, count, duration, moment, percent, speed } from "./format.js";
import { visible } from "./spelling.js";
import { outcomeBadge } from "./summary.js";

const column = (name, style, cell, sort) => ({ name, style, cell, sort });
const beneath = (text, unit = "") => text != null && h("small", {}, text, unit);
const when = (time) => h("span", { title: moment(time) }, briefMoment(time));
const who = ({ model, client }) => [model && visible(model), beneath(client && visible(client))];

export const codeBadge = (code, times = 1) => h("code.code", {}, code, times > 1 && ` ×${count(times)}`);

export function previewText({ preview, redacted }) {
  return preview ? visible(preview) : h("span.absent", {}, redacted ? "content off" : "prompt not recorded");
}

export const answerLine = ({ answer }) => answer && h("small", {}, "⇒ ", h("bdi", {}, visible(answer)));

function matched({ where, before, text, after }) {
  const rest = h("bdi", {}, h("mark", {}, visible(text)), visible(after));
  return h("p.match", {}, h("span.absent", {}, `${where}: `), h("span.before", {}, h("bdi", {}, visible(before))), rest);
}

function promptSize({ processed, prompt_count, cached }) {
  const progress = processed != null && h("span.absent", { title: "Processed" }, `${count(processed)} of `);
  return [progress, count(prompt_count), beneath(count(cached), " cached")];
}

export const GENERATIONS = {
  noun: "generation",
  key: ({ id }) => id,
  compared: true,
  columns: [
    column(
      "Time",
      "when",
      (row) => [when(row.start_ns ?? row.end_ns), beneath(row.conversation && h("a", { href: turnOf(row) }, row.turn ? `${row.thread ? "sub-agent " : ""}turn ${row.turn}` : (row.purpose ?? "turn ?")))],
      "newest",
    ),
    column("Prompt and answer", "words", (row) => [
      h("a", { href: pageOf(row.id), dir: "auto" }, previewText(row)),
      row.match ? matched(row.match) : answerLine(row),
    ]),
    column("Findings", "codes", ({ findings }) => findings.map((code) => codeBadge(code))),
    column("Model and client", "model", who),
    column("In", "number", promptSize),
    column("Out", "number.out", (row) => [count(row.token_count), beneath(speed(row.tokens_per_second), "/s")]),
    column("First token", "timing.first", (row) => duration(row.first_token_ms), "first_token"),
    column("Duration", "timing", (row) => duration(row.duration_ms), "duration"),
    column("Outcome", "ending", (row) => outcomeBadge(row.outcome)),
  ],
};

export const CONVERSATIONS = {
  noun: "conversation",
  key: ({ conversation }) => conversation,
  compared: false,
  columns: [
    column("Latest turn", "when", (row) => when(row.latest_ns), "newest"),
    column("Conversation", "words", ({ preview, listed_by: turn }) => [
      h("a", { href: turn.match ? turnOf(turn) : conversationOf(turn), dir: "auto" }, previewText({ ...turn, preview })),
      turn.match ? matched(turn.match) : answerLine(turn),
    ]),
    column("Findings", "codes", ({ findings }) => Object.entries(findings).map((pair) => codeBadge(...pair))),
    column("Model and client", "model", who),
    column("Context", "number", (row) => [count(row.longest_prompt), beneath(percent(row.cache_reuse), " cached")]),
    column("Longest wait", "timing.first", (row) => duration(row.longest_first_token_ms), "first_token"),
    column("Slowest turn", "timing", (row) => duration(row.longest_duration_ms), "duration"),
    column("Turns", "timing", ({ turns }) => h("span.outcome", {}, count(turns), turns === 1 ? " turn" : " turns")),
  ],
};
