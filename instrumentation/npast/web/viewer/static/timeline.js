// A conversation's turns, one a row: where the time went, and what filled the context.

import { fill, h } from "./dom.js";
import { briefMoment, count, duration, plural } from "./format.js";
import { answerLine, codeBadge, previewText } from "./rows.js";
import { key, stack, total } from "./stack.js";
import { outcomeBadge } from "./summary.js";

const PHASES = ["tools", "load", "queue", "prompt", "answer", "waiting"];
const KINDS = ["system", "tools", "user", "assistant", "tool"];

/** While it runs, or if it never ended, a turn has only the time to its first token. */
function phases({ load_ms, queue_ms, prompt_ms, predict_ms, first_token_ms, duration_ms, between, between_ms }) {
  const before = { tools: between === "tools" ? between_ms : null, load: load_ms, queue: queue_ms };
  if (prompt_ms != null) return { ...before, prompt: prompt_ms, answer: predict_ms };
  return { ...before, waiting: (first_token_ms ?? duration_ms) - (load_ms ?? 0) - (queue_ms ?? 0) };
}

export class Timeline {
  #rows = new Map();
  #list = h("ol");
  #scale = h("small");
  #phases = h("span");
  #kinds = h("span");

  constructor() {
    const head = h(
      "header",
      {},
      h("h2.said", {}, "Turns"),
      h("div.time", {}, h("h2", {}, "Time"), this.#phases),
      h("div.context", {}, h("h2", {}, "Context ", this.#scale), this.#kinds, key(["cached", "processed"])),
    );
    this.element = h("section.card.timeline", {}, head, this.#list);
  }

  update(turns) {
    const most = (measure) => turns.reduce((most, turn) => Math.max(most, measure(turn) || 0), 1);
    const longest = most((turn) => turn.prompt_count);
    const { n_ctx } = turns.at(-1);
    // Against a context that is nearly empty, no segment could be seen.
    const whole = n_ctx > longest && n_ctx < 4 * longest ? n_ctx : longest;
    this.#list.style.setProperty("--longest", most((turn) => total(phases(turn))));
    this.#list.style.setProperty("--context", whole);
    this.#scale.textContent = whole === n_ctx || !n_ctx ? `of ${count(whole)}` : `${count(longest)} of ${count(n_ctx)}`;
    fill(this.#phases, key(PHASES.filter((phase) => turns.some((turn) => phases(turn)[phase] > 0))));
    fill(this.#kinds, key(KINDS.filter((kind) => turns.some((turn) => turn.segment_tokens?.[kind]))));
    const ids = new Set(turns.map(({ id }) => id));
    for (const [id, { element }] of this.#rows) if (!ids.has(id)) this.#rows.delete(id), element.remove();
    turns.forEach((turn, at) => this.#write(turn, turns[at - 1]));
  }

  /** Returns the turn's row. */
  select(id) {
    this.#list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const element = this.#rows.get(id)?.element;
    element?.firstChild.setAttribute("aria-current", "true");
    return element;
  }

  #write(turn, above) {
    if (!this.#rows.has(turn.id)) {
      const link = h("a.turn", { href: `#${encodeURIComponent(turn.id)}` });
      this.#rows.set(turn.id, { element: h("li", {}, link) });
    }
    const row = this.#rows.get(turn.id);
    const next = above ? this.#rows.get(above.id).element.nextSibling : this.#list.firstChild;
    if (next !== row.element) this.#list.insertBefore(row.element, next);
    row.element.style.setProperty("--depth", turn.depth ?? 0);
    const drawn = JSON.stringify(turn);
    if (row.drawn !== drawn) fill(row.element.firstChild, cells(turn));
    row.drawn = drawn;
  }
}

/** What a row is, if it is not simply the next turn. */
function remarks({ retries, after, purpose, turn, compaction }) {
  const sizes = compaction?.to_tokens && compaction.from_tokens ? `${count(compaction.from_tokens)} → ${count(compaction.to_tokens)} tokens, ` : "";
  const kind = compaction ? `compaction: ${sizes}cost ${duration(compaction.cost_ms)}` : purpose === "subagent" ? turn === 1 && "sub-agent" : purpose;
  return [kind, retries ? "retry" : after && `after turn ${after}`].filter(Boolean);
}

function cells(turn) {
  const { prompt_count, cached, segment_tokens, outcome, findings, calls = [] } = turn;
  const processed = cached == null ? null : (turn.processed ?? prompt_count) - cached;
  const filled = segment_tokens ? Object.fromEntries(KINDS.map((kind) => [kind, segment_tokens[kind]])) : { tokens: prompt_count };
  const before = turn.between && `, after ${duration(turn.between_ms)} ${turn.between === "tools" ? "in tools" : "idle"}`;
  const badges = [
    remarks(turn).map((remark) => h("span.outcome", {}, remark)),
    outcome !== "ok" && outcomeBadge(outcome),
    findings.map((code) => codeBadge(code)),
  ];
  const called = calls.length > 0 && (!turn.answer || calls.length > 1) && plural(calls.length, "tool call");
  return [
    h("b.ordinal", { title: briefMoment(turn.start_ns) }, turn.label),
    h(
      "span.said",
      {},
      h("span", {}, turn.new_role && h("b", { "data-kind": turn.new_role }, turn.new_role), h("bdi", {}, previewText(turn))),
      h("span", {}, badges, called && h("small", {}, called, " "), answerLine(turn)),
    ),
    h("span.time", {}, stack(phases(turn), duration), h("small", {}, duration(turn.duration_ms), before)),
    h(
      "span.context",
      {},
      stack(filled, count),
      stack({ cached, processed }, count),
      h("small", {}, prompt_count != null && [`${count(prompt_count)} in`, processed != null && `, ${count(processed)} processed`]),
    ),
  ];
}
