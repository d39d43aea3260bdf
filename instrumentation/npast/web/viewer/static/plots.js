// Probability, latency and n_past along the answer, with one cursor and one zoom.

import { h } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { latency } from "./measures.js";
import uPlot from "./vendor/uplot.js";

const HEIGHT = 76;
const AXIS_HEIGHT = 22;
const FONT = "11px Inter, system-ui, sans-serif";
export const WHOLE_STEPS = [1, 10, 100, 1000, 10_000, 100_000].flatMap((unit) => [unit, 2 * unit, 5 * unit]);

export const timeTick = (ms) => (ms >= 1000 ? `${ms / 1000} s` : `${ms} ms`);

/** A canvas knows no CSS variables, so the computed colours of its `.canvas` element stand in for them. */
export const colourOf = (element, property) => () => getComputedStyle(element)[property];

export const axisOf = (element) => ({
  stroke: colourOf(element, "color"),
  font: FONT,
  ticks: { show: false },
  grid: { stroke: colourOf(element, "borderTopColor"), width: 1 },
  gap: 6,
});

const PLOTS = [
  {
    name: "probability",
    value: (tokens, position) => tokens[position].prob ?? null,
    format: percent,
    tick: (prob) => `${prob * 100}%`,
    ceiling: () => 1,
  },
  {
    name: "latency",
    value: latency,
    format: duration,
    tick: timeTick,
    ceiling: (max) => roundUp(max),
  },
  {
    name: "n_past",
    value: (tokens, position) => tokens[position].n_past ?? null,
    format: count,
    tick: (tokens) => count(Math.round(tokens)),
    // The context's end is the top of the plot once it is near enough to matter.
    ceiling: (max, nCtx) => (max <= nCtx && max * 2 > nCtx ? nCtx : roundUp(max)),
  },
];

export function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return Number((unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value)).toPrecision(1));
}

export class Plots {
  #plots;
  #generation = null;
  #position = null;
  #zoom = null;
  #reset = h("button.link", { hidden: true, onclick: () => this.#setZoom(null) }, "Reset zoom");

  /** Both callbacks get a token's position; `onhover` gets null when the pointer leaves. */
  constructor(onhover, onpick) {
    this.onhover = onhover;
    this.onpick = onpick;
    this.#plots = PLOTS.map((kind) => {
      const value = h("span.value");
      const canvas = h("div.canvas", { role: "img", "aria-label": `Plot of ${kind.name}` });
      const caption = h("figcaption", {}, kind.name, value);
      const figure = h("figure", { "data-shade": kind.name }, caption, canvas);
      return { ...kind, figure, canvas, readout: value, line: h("div.line"), chart: null };
    });
    const hint = h("p.hint", {}, h("span", {}, "Click to go to a token, drag to zoom."), this.#reset);
    const figures = this.#plots.map((plot) => plot.figure);
    this.element = h("section.card.plots", { "aria-label": "Plots", hidden: true }, figures, hint);
    new ResizeObserver(() => this.#draw()).observe(this.element);
    addEventListener("themechange", () => this.#draw());
  }

  update(generation) {
    const { tokens } = (this.#generation = generation);
    const indexes = tokens.map((token) => token.index);
    for (const plot of this.#plots) {
      plot.data = [indexes, tokens.map((_, position) => plot.value(tokens, position))];
      plot.figure.hidden = plot.data[1].every((value) => value == null);
    }
    this.element.hidden = this.#plots.every((plot) => plot.figure.hidden);
    this.#draw();
  }

  point(position) {
    this.#position = position;
    for (const { chart, data, format, line, readout } of this.#plots) {
      if (!chart) continue;
      const left = position == null ? -1 : chart.valToPos(data[0][position], "x");
      line.hidden = !(left >= 0 && left <= chart.over.clientWidth + 1);
      line.style.left = `${left}px`;
      readout.textContent = format(data[1][position]) ?? "";
    }
  }

  #setZoom(range) {
    this.#zoom = range;
    this.#reset.hidden = !range;
    this.#draw();
  }

  #draw() {
    const shown = this.#plots.filter((plot) => plot.data && plot.canvas.clientWidth);
    for (const plot of shown) {
      plot.last = plot === shown.at(-1);
      const size = { width: plot.canvas.clientWidth, height: HEIGHT + plot.last * AXIS_HEIGHT };
      const chart = (plot.chart ??= this.#chart(plot, size));
      chart.batch(() => {
        chart.setData(plot.data);
        chart.setSize(size);
      });
    }
    this.point(this.#position);
  }

  #chart(plot, size) {
    const colour = (property) => colourOf(plot.canvas, property);
    const axis = axisOf(plot.canvas);
    const few = (chart) => chart.scales.x.max - chart.scales.x.min < 60;
    const options = {
      ...size,
      padding: [8, 10, 6, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { setScale: false, dist: 6 } },
      scales: {
        x: { time: false, range: () => this.#zoom ?? extent(plot.data[0]) },
        y: { range: (_, __, max) => [0, plot.ceiling(max, this.#generation.runtime?.n_ctx)] },
      },
      axes: [
        {
          ...axis,
          grid: { show: false },
          size: () => plot.last * AXIS_HEIGHT,
          incrs: WHOLE_STEPS,
          values: (_, ticks) => (plot.last ? ticks.map(count) : []),
        },
        {
          ...axis,
          size: 54,
          splits: (_, __, ___, max) => [0, max / 2, max],
          values: (_, ticks) => ticks.map(plot.tick),
        },
      ],
      series: [
        {},
        {
          stroke: colour("stroke"),
          fill: colour("fill"),
          width: 1.25,
          points: { show: few, filter: (chart, _, all) => (all ? null : alone(chart.data[1])), size: 4, fill: colour("stroke") },
        },
      ],
      hooks: {
        draw: [(chart) => drawMarks(chart, this.#generation, getComputedStyle(plot.canvas))],
        setSelect: [(chart) => this.#zoomToSelection(chart)],
      },
    };
    const chart = new uPlot(options, plot.data, plot.canvas);
    const positionAt = (event) => chart.posToIdx(event.offsetX);
    chart.over.append(plot.line);
    chart.over.addEventListener("pointermove", (event) => this.onhover(positionAt(event)));
    chart.over.addEventListener("pointerleave", () => this.onhover(null));
    chart.over.addEventListener("click", (event) => this.onpick(positionAt(event)));
    chart.over.addEventListener("dblclick", () => this.#setZoom(null));
    return chart;
  }

  #zoomToSelection(chart) {
    const { left, width } = chart.select;
    if (!width) return;
    const [from, to] = [left, left + width].map((pixel) => chart.posToVal(pixel, "x"));
    chart.setSelect({ width: 0, height: 0 }, false);
    this.#setZoom([Math.floor(from), Math.ceil(to)]);
  }
}

/** The values that no line reaches, since both their neighbours are unknown. */
function alone(values) {
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

const extent = (indexes) => [indexes[0], Math.max(indexes.at(-1), indexes[0] + 1)];

/** A dashed line at each shift, and a triangle at each finding. */
function drawMarks(chart, { shifts = [], findings = [] }, style) {
  const { ctx, bbox } = chart;
  const unit = devicePixelRatio;
  const places = (marks) =>
    marks
      .filter(({ token_index: at }) => at >= chart.scales.x.min && at <= chart.scales.x.max)
      .map((mark) => Math.round(chart.valToPos(mark.token_index, "x", true)));
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = style.outlineColor;
  ctx.lineWidth = unit;
  ctx.setLineDash([3 * unit, 3 * unit]);
  ctx.beginPath();
  for (const x of places(shifts)) {
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
  }
  ctx.stroke();
  ctx.beginPath();
  for (const x of places(findings)) {
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x - 4.5 * unit, bbox.top - 7 * unit);
    ctx.lineTo(x + 4.5 * unit, bbox.top - 7 * unit);
  }
  ctx.fill();
  ctx.restore();
}
