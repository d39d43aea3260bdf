// The view of one generation. It does no I/O, so the live page and the shared file both use it.

import { Account } from "./account.js";
import { Cursor } from "./cursor.js";
import { fill, h, refresh } from "./dom.js";
import { foldsOf, showWhatIsNew } from "./folds.js";
import { count } from "./format.js";
import { DRAW_LINES, STEP_LINES, barLines, inspectPromptToken, inspectToken } from "./inspector.js";
import { answerKey, markPromptToken, markToken, promptKey } from "./marks.js";
import { ShadeSwitch } from "./measures.js";
import { Plots } from "./plots.js";
import { plainNodes } from "./spelling.js";
import { byline, details, figures, findingCards, modelName, outcomeBadge } from "./summary.js";
import { TokenText } from "./text.js";

// These move through the text at once. Up and down scroll the page until a text has the focus.
const PAGE_KEYS = ["ArrowLeft", "ArrowRight", "Home", "End"];
const CONTENT_OFF = "Content was off, so no text or ids were recorded.";

/** Where the token with this index is. An imported log may start late, so it is not `index`. */
export function positionOf(tokens, index) {
  const position = tokens.findIndex((token) => token.index === index);
  return position < 0 ? null : position;
}

export class GenerationView {
  #title = h("h1");
  #byline = h("p.byline");
  #figures = h("div");
  #findings = h("section.findings", { "aria-label": "Findings" });
  #promptKey = h("div.key");
  #promptBody = h("div.scroll");
  #answerKey = h("div.key");
  #answerRest = h("div");
  #details = h("div.columns");
  #inspector = h("section.card.inspector", { "aria-label": "Token", hidden: true });
  #prompt = null;

  /**
   * `tokens` is the array that every later `update` holds too: it only grows.
   * `store` leads to other requests, by `pageOf(id)` and `stepsBeside(id)`. A shared file has none.
   */
  constructor(tokens, store = null) {
    this.store = store;
    const mark = (span, position) => markToken(this.generation, span, position);
    const place = (position) => (position == null ? null : { text: this.answer, position });
    this.answer = new TokenText("Answer", tokens, mark);
    this.shading = new ShadeSwitch(tokens, (scale) => this.answer.paint(scale));
    this.cursor = new Cursor(
      (shown) => this.#inspect(shown),
      (pinned) => this.#remember(pinned),
    );
    this.cursor.watch(this.answer);
    this.plots = new Plots(
      (position) => this.cursor.hover(place(position)),
      (position) => this.cursor.jump(place(position)),
    );
    this.account = new Account(store, (position) => this.cursor.jump(place(position)));
    this.element = this.#layout();
    addEventListener("hashchange", () => this.#followLink());
    addEventListener("keydown", (event) => {
      const elsewhere = !event.target.closest(".text, input, select, textarea, dialog");
      const text = this.cursor.pinned?.text ?? this.answer;
      if (elsewhere && PAGE_KEYS.includes(event.key)) this.cursor.step(text, event);
      if (event.key === "Escape") this.#inspector.classList.remove("open");
    });
  }

  #layout() {
    const heading = (title, ...more) => h("header", {}, h("h2", {}, title), more);
    const answer = [heading("Answer", this.#answerKey, this.shading.element), this.answer.element];
    return h(
      "div.generation",
      {},
      h("header.title", {}, h("div", {}, this.#title, this.#byline), this.#figures),
      h(
        "div.reading",
        {},
        this.#findings,
        this.account.element,
        h("section.card.prompt", {}, heading("Prompt", this.#promptKey), this.#promptBody),
        h("section.card.answer", {}, answer, this.#answerRest),
        h("details.card", {}, h("summary", {}, "Settings and engine"), this.#details),
      ),
      h("aside", {}, this.#inspector, this.plots.element),
    );
  }

  update(generation) {
    const opening = !this.generation;
    const following = !opening && this.#endIsInView();
    const settled = this.generation?.outcome === "running" && generation.outcome !== "running";
    this.generation = generation;
    document.title = `${modelName(generation)} ${generation.id} · npast`;
    refresh(this.#title, modelName(generation), outcomeBadge(generation.outcome));
    refresh(this.#byline, byline(generation));
    refresh(this.#figures, figures(generation));
    refresh(this.#details, details(generation));
    refresh(
      this.#findings,
      findingCards(generation, (finding) => [this.#linkToOther(finding.other), this.#linkTo(finding.token_index)]),
    );
    this.account.update(generation);
    this.#updatePrompt(generation);
    this.#updateAnswer(generation, settled);
    this.plots.update(generation);
    if (!this.cursor.pinned && !this.#followLink()) this.#restOnFirstTrouble();
    this.#inspect(this.cursor.place);
    if (following) this.#answerRest.scrollIntoView({ block: "nearest" });
  }

  #updatePrompt(generation) {
    const { tokens, text, segments = [] } = generation.prompt;
    // Segments are known only once the generation has ended.
    if (tokens && (!this.#prompt || (segments.length > 0 && this.#prompt.folds.size === 0))) {
      const mark = (span, position) => markPromptToken(this.generation, span, position);
      this.#prompt = new TokenText("Prompt", tokens, mark, foldsOf(generation.prompt));
      this.cursor.watch(this.#prompt);
      fill(this.#promptBody, this.#prompt.element);
      showWhatIsNew(this.#promptBody);
    }
    if (this.#prompt) {
      this.#prompt.paint();
      refresh(this.#promptKey, promptKey(generation, this.#prompt));
    } else {
      const reason = generation.redacted ? CONTENT_OFF : "The prompt was not recorded.";
      refresh(this.#promptBody, text ? plain(text) : [h("p.absent", {}, reason), [...foldsOf(generation.prompt).values()]]);
    }
  }

  /** The end of a running answer can settle what its earlier tokens left open. */
  #updateAnswer(generation, settled) {
    const { tokens, text, outcome, prompt, view } = generation;
    const running = outcome === "running";
    this.answer.withheld = view.withheld && { ...view.withheld, position: positionOf(tokens, view.withheld.index) };
    this.answer.grow(settled ? 0 : undefined);
    // A plain answer needs no name.
    const parts = generation.segments?.some(({ kind }) => kind !== "content") ? generation.segments : [];
    for (const { kind, start } of parts) if (start < tokens.length) this.answer.label(start, kind.replace("_", " "));
    const most = tokens.reduce((most, token) => Math.max(most, token.top?.length ?? 0), 0);
    const drawLines = tokens.some((token) => token.sampler_prob != null) ? DRAW_LINES : 0;
    const stepLines = tokens.some((token) => token.step_us != null) ? STEP_LINES : 0;
    this.#inspector.style.setProperty("--bars", Math.max(barLines(most), barLines(most + 1)) + drawLines + stepLines);
    this.answer.element.classList.toggle("running", running);
    this.answer.element.hidden = tokens.length === 0;
    this.shading.update();
    refresh(this.#answerKey, answerKey(generation, this.answer));
    const none = prompt.processed != null || outcome === "rejected" ? "It ended before the first token." : "No tokens were recorded.";
    const nothing = running ? "Waiting for the first token…" : none;
    const progress = running && prompt.processed != null && prompt.count > 0;
    refresh(
      this.#answerRest,
      text && [tokens.length > 0 && h("h3", {}, "As it was sent"), plain(text)],
      !text && tokens.length === 0 && h("p.absent", {}, nothing),
      progress && h("progress", { value: prompt.processed, max: prompt.count, "aria-label": "Prompt processed" }),
    );
  }

  /** A reader at the end of a running answer stays there; one who scrolled away is left alone. */
  #endIsInView() {
    const { top } = this.#answerRest.getBoundingClientRect();
    return top > 0 && top <= innerHeight && !this.chosen;
  }

  #inspect(place) {
    const inAnswer = place?.text === this.answer;
    this.plots.point(inAnswer ? place.position : null);
    this.#inspector.hidden = !place;
    if (!place) return;
    const inspect = inAnswer ? inspectToken : inspectPromptToken;
    const close = () => this.#inspector.classList.remove("open");
    const go = (position) => this.cursor.jump({ text: place.text, position });
    const parts = inspect(this.generation, place.text, place.position, go);
    parts[0].append(
      h("a.anchor", { href: this.#fragment(place), title: "Link to this token" }, "#"),
      h("button.close", { onclick: close, "aria-label": "Close" }, "×"),
    );
    refresh(this.#inspector, parts);
  }

  /** On a narrow screen the inspector is a sheet over the page. */
  #uncover({ text, position }) {
    if (getComputedStyle(this.#inspector).position !== "fixed") return;
    const { bottom } = text.span(position).getBoundingClientRect();
    const covered = bottom + 24 - this.#inspector.getBoundingClientRect().top;
    if (covered > 0) scrollBy(0, covered);
  }

  #remember(place) {
    this.chosen = true;
    // Only what the user chose is read out, and only that covers a narrow screen.
    this.#inspector.setAttribute("aria-live", "polite");
    this.#inspector.classList.add("open");
    this.#uncover(place);
    // Browsers limit how often the address may change, and a held arrow key is faster.
    clearTimeout(this.timer);
    this.timer = setTimeout(() => history.replaceState(null, "", this.#fragment(place)), 150);
  }

  #fragment({ text, position }) {
    return text === this.answer ? `#t${text.pieces[position].index}` : `#p${position}`;
  }

  #linkToOther(id) {
    return id && this.store && h("a", { href: this.store.pageOf(id) }, "The other request");
  }

  #linkTo(index) {
    if (positionOf(this.answer.pieces, index) == null) return null;
    // The address may name this token already, and then no `hashchange` would come.
    const onclick = (event) => {
      event.preventDefault();
      this.#followLink(event.currentTarget.hash);
    };
    return h("a.jump", { href: `#t${index}`, onclick }, `Token ${count(index)} →`);
  }

  #followLink(fragment = location.hash) {
    const [, part, number] = fragment.match(/^#([tp])(\d+)$/) ?? [];
    const text = { t: this.answer, p: this.#prompt }[part];
    const position = part === "t" ? positionOf(text.pieces, Number(number)) : Number(number);
    if (!text?.pieces[position]) return false;
    this.cursor.jump({ text, position });
    return true;
  }

  #restOnFirstTrouble() {
    const { tokens, findings } = this.generation;
    // A link may be waiting for a token that is still to come.
    if (tokens.length === 0 || (location.hash && this.generation.outcome === "running")) return;
    const positions = findings.map((finding) => positionOf(tokens, finding.token_index));
    const position = positions.find((position) => position != null) ?? 0;
    this.cursor.rest({ text: this.answer, position });
  }
}

const plain = (text) => h("div.text.plain", {}, plainNodes(text));
