// What a generation was and how it ended: its title, figures, findings and settings.

import { facts, h } from "./dom.js";
import { count, duration, moment, plural, setting, speed } from "./format.js";
import { visible } from "./spelling.js";

const STOP_CAUSES = {
  end_token: "end token",
  stop_string: "stop string",
  max_tokens: "max_tokens",
  context_full: "full context",
};

export const modelName = (generation) => visible(generation.model ?? "Unknown model");

export const outcomeBadge = (outcome) => h("span.outcome", { "data-outcome": outcome }, outcome);

export function byline(generation) {
  const { id, start_ns, engine, route, operation, client } = generation;
  const parts = [h("code", {}, id), moment(start_ns), engine, route ?? operation, client && visible(client)];
  return parts.filter(Boolean).map((part) => h("span", {}, part));
}

export function figures(generation) {
  const { prompt = {}, timings = {}, runtime = {}, tokens, view } = generation;
  const missing = tokens.filter((token) => token.missing).length;
  const peak = tokens.reduce((most, token) => Math.max(most, token.n_past ?? 0), 0);
  const figure = (value, unit) => value && [value, " ", h("small", {}, unit)];
  const cached = prompt.cached ? `, ${count(prompt.cached)} cached` : "";
  const hidden = missing ? `, ${count(missing)} missing` : "";
  const begun = prompt.processed == null && (tokens.length > 0 || generation.outcome === "ok");
  return facts("dl.figures", [
    ["Prompt", figure(count(prompt.count), `tokens${cached}`)],
    ["Processed", figure(count(prompt.processed), prompt.count && `of ${count(prompt.count)}`)],
    ["Answer", (view.counted || tokens.length > 0) && figure(count(tokens.length), `tokens${hidden}`)],
    ["First token", begun && duration(view.first_token_ms ?? timings.prompt_ms)],
    ["Speed", figure(speed(view.tokens_per_second), "tok/s")],
    ["Context", peak > 0 && figure(count(peak), runtime.n_ctx && `of ${count(runtime.n_ctx)}`)],
    ["Ended by", STOP_CAUSES[generation.stop_cause] ?? generation.finish_reason],
  ]);
}

/** Remedies mark flags and arguments with backticks. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", {}, part) : part));
}

/** `linkTo(finding)` gives the links to its token and to the other request that it speaks of. */
export function findingCards(generation, linkTo) {
  const { error, findings, notes = [], outcome, view } = generation;
  const failure =
    error &&
    h(
      "article.finding.failure",
      {},
      h("header", {}, h("h2", {}, error.type), h("span.cause", {}, `the request's outcome: ${outcome}`)),
      error.message && h("p", {}, visible(error.message)),
    );
  return [
    failure,
    findings.map((finding) => findingCard(finding, linkTo(finding), finding.code === "cache_miss" && view?.sides)),
    notes.map((note) => h("p.note", {}, prose(note))),
  ];
}

export function findingCard({ code, reason, cause, message, remedy, excerpt, lines }, link, sides) {
  return h(
    "article.finding",
    {},
    h(
      "header",
      {},
      h("h2", {}, code),
      reason && h("code.cause", {}, reason),
      cause && h("span.cause", {}, "probably caused by ", h("code", {}, cause)),
      link,
    ),
    h("p", {}, prose(message), excerpt && !sides && [" ", h("q", {}, visible(excerpt))]),
    sides && bothPrompts(sides),
    lines && h("pre", {}, lines.map((line) => [visible(line), "\n"])),
    h("p.remedy", {}, h("strong", {}, "Remedy "), prose(remedy)),
  );
}

/** Only the store's owner is sent these. The link is relative, since this file does no I/O. */
function bothPrompts({ shared, previous, current, previous_id }) {
  const side = (text) => [h("span.absent", {}, visible(shared)), h("mark", {}, visible(text))];
  const before = previous_id ? h("a", { href: `./${encodeURIComponent(previous_id)}` }, "Before") : "Before";
  return facts("dl.sides", [
    [before, side(previous)],
    ["Now", side(current)],
  ]);
}

export function details(generation) {
  const { settings = {}, runtime = {}, timings = {}, shifts = [] } = generation;
  const values = (object) => Object.entries(object).map(([name, value]) => [name, setting(value)]);
  const request = ["capture", "prob_kind", "operation", "slot", "response_id", "trace_id", "span_id"];
  const groups = {
    Sampling: values(settings),
    Engine: values(runtime),
    Request: [
      ...request.map((name) => [name, generation[name]]),
      ...Object.entries(timings).map(([name, ms]) => [name.replace("_ms", ""), duration(ms)]),
      [generation.derived && `${generation.derived.kind} of`, generation.derived?.from],
      ["shifts", shifts.length > 0 && plural(shifts.length, "context shift")],
    ],
  };
  return Object.entries(groups)
    .filter(([, pairs]) => pairs.length)
    .map(([title, pairs]) => h("div", {}, h("h3", {}, title), facts("dl.settings", pairs)));
}
