// The model's step time against the two things that lengthen it in a healthy engine: n_past and the batch.

import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { WHOLE_STEPS, axisOf, colourOf, roundUp, timeTick } from "./plots.js";
import uPlot from "./vendor/uplot.js";

const HEIGHT = 130;
const MOST_POINTS = 400;
const LONG_MS = 2000; // If the steps took this long, and longer than all else, the plots are open at first.
const SHORT_CONTEXT = 512; // Below this, n_past hardly changes a step.

const batchOf = (step) => step.batch ?? 1;
const inBatch = (step) => (batchOf(step) > 1 ? `in a batch of ${count(step.batch)}` : "with no other answer in its batch");
const doublings = (step) => Math.log2(Math.max(step.n_past, SHORT_CONTEXT));

// Each plot holds the other's variable near to that of the typical step, or the two would be mixed up.
const PLOTS = [
  {
    x: (step) => step.n_past,
    like: (step, typical) => batchOf(step) === batchOf(typical),
    caption: (typical) => `Against n_past, in batches of ${count(batchOf(typical))}`,
    range: (most) => [0, most * 1.05 + 1],
  },
  {
    x: batchOf,
    like: (step, typical) => Math.abs(doublings(step) - doublings(typical)) <= 1,
    caption: (typical) => `Against the batch's size, at n_past near ${count(typical.n_past)}`,
    range: (most) => [0.5, Math.max(most, 2) + 0.5],
  },
];

export class Steps {
  #summary = h("summary");
  #plots = PLOTS.map((kind) => ({ ...kind, title: h("figcaption"), canvas: h("div.canvas", { role: "img" }) }));
  #own = [];
  #others = null;

  /** `store` is as for `GenerationView`. */
  constructor(store) {
    this.store = store;
    const figures = this.#plots.map(({ title, canvas }) => h("figure", {}, title, canvas));
    const key = `● This answer's steps. ${store ? "○ The typical step of each other answer of this model. " : ""}`;
    const hint = h("p.remarks", {}, key, "A longer context and a larger batch both lengthen a step. That is no fault.");
    const ontoggle = () => this.#draw();
    this.element = h("details.steps", { hidden: true, ontoggle }, this.#summary, h("div.pair", {}, figures), hint);
    new ResizeObserver(ontoggle).observe(this.element);
    addEventListener("themechange", ontoggle);
  }

  update({ id, tokens, time_spent }) {
    // The first token's step is the prompt's work.
    const timed = tokens.filter((token) => token.index > 0 && token.step_us > 0 && token.n_past != null);
    const stride = Math.ceil(timed.length / MOST_POINTS);
    this.#own = timed.filter((_, at) => at % stride === 0).sort((a, b) => a.step_us - b.step_us);
    this.typical = this.#own[this.#own.length >> 1];
    this.element.hidden = !this.typical;
    if (!this.id) this.element.open = time_spent.decode >= Math.max(LONG_MS, ...Object.values(time_spent));
    this.id = id;
    if (!this.typical) return;
    const { step_us, n_past } = this.typical;
    this.#summary.textContent = `A typical step of the model took ${duration(step_us / 1000)}, at n_past ${count(n_past)}, ${inBatch(this.typical)}.`;
    this.#draw();
  }

  #draw() {
    if (!this.element.open || !this.typical || !this.element.clientWidth) return;
    if (!this.#others) {
      this.#others = [];
      this.store?.stepsBeside(this.id).then((steps) => ((this.#others = steps), this.#draw()));
    }
    const own = new Set(this.#own);
    for (const plot of this.#plots) {
      const steps = [...this.#others, ...own].filter((step) => plot.like(step, this.typical)).sort((a, b) => plot.x(a) - plot.x(b));
      const series = (mine) => steps.map((step) => (own.has(step) === mine ? step.step_us / 1000 : null));
      const size = { width: plot.canvas.clientWidth, height: HEIGHT };
      plot.title.textContent = plot.caption(this.typical);
      plot.canvas.ariaLabel = `Plot of ${count(steps.length)} step times`;
      plot.chart ??= scatter(plot, size);
      plot.chart.batch(() => {
        plot.chart.setData([steps.map(plot.x), series(false), series(true)]);
        plot.chart.setSize(size);
      });
    }
  }
}

function scatter({ canvas, range }, size) {
  const dots = (points) => ({ paths: () => null, points: { show: true, width: 1, ...points } });
  const options = {
    ...size,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { time: false, range: ({ data }) => range(data[0].at(-1) ?? 0) },
      y: { range: (_, __, most) => [0, roundUp(most ?? 1)] },
    },
    axes: [
      { ...axisOf(canvas), grid: { show: false }, size: 24, incrs: WHOLE_STEPS, values: (_, ticks) => ticks.map(count) },
      { ...axisOf(canvas), size: 54, splits: (_, __, ___, most) => [0, most / 2, most], values: (_, ticks) => ticks.map(timeTick) },
    ],
    series: [
      {},
      dots({ size: 7, stroke: colourOf(canvas, "color"), fill: "transparent" }),
      dots({ size: 4, stroke: colourOf(canvas, "stroke"), fill: colourOf(canvas, "stroke") }),
    ],
  };
  return new uPlot(options, [[], [], []], canvas);
}
