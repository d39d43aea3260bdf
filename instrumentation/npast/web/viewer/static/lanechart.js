// The lanes of `lanes.js` on a canvas, under an axis of time.

import { h, refresh } from "./dom.js";
import { axisOf } from "./plots.js";
import { modelName } from "./summary.js";
import uPlot from "./vendor/uplot.js";

const LANE = 32; // Pixels, for a lane and for a model's name.
const AXIS = 24;
const REACH = 3; // A pointer this near to a bar is on it.
// Each kind has a height of its own, as a share of its row, so that colour is not needed.
const KINDS = {
  prompt: { name: "prompt", height: 1 },
  decode: { name: "answer", height: 0.6 },
  others: { name: "stalled by another prompt", height: 0.2 },
  queue: { name: "waiting for a slot or its model", height: 0.4 },
};

function tickLabels(_chart, ticks, _axis, _space, apart) {
  const date = { month: "short", day: "numeric" };
  const time = { hour: "numeric", minute: "2-digit" };
  const formats = [
    [864e5, { ...date, year: "numeric" }],
    [36e5, { ...date, ...time }],
    [6e4, time],
    [0, { ...time, second: "2-digit", fractionalSecondDigits: apart < 1000 ? 3 : undefined }],
  ];
  const format = new Intl.DateTimeFormat([], formats.find(([least]) => apart >= least)[1]);
  return ticks.map((tick) => format.format(tick));
}

export class LaneChart {
  #canvas = h("div.canvas", { role: "img" });
  #names = h("ol.names", { "--lane": `${LANE}px`, "--axis": `${AXIS}px` });
  #lanes = [];
  #range = [0, 1];
  #chart = null;
  #swatches = Object.entries(KINDS).map(([kind, { name, height }]) => h("span", { "data-kind": kind, "--height": height }, name));
  key = h("span.key", {}, this.#swatches);

  /** `onrange(from, to)` asks for another stretch of time. `onhover(bar, event)` gets no bar over empty space. */
  constructor(onrange, onhover, onpick) {
    Object.assign(this, { onrange, onhover, onpick });
    this.element = h("div.lanes", {}, this.#names, this.#canvas);
    new ResizeObserver(() => this.#chart && this.#draw()).observe(this.#canvas);
    addEventListener("themechange", () => this.#chart && this.#draw());
  }

  /** Only the models that did something between `from` and `to` get lanes, but none vanishes from under the pointer. */
  show(models, from, to) {
    const inView = ({ name, bars }) => {
      const seen = bars.filter((bar) => bar.to >= from && bar.from <= to);
      return { name, bars: seen, rows: seen.reduce((most, bar) => Math.max(most, bar.row + 1), 1) };
    };
    this.#range = [from, to].map(Math.round); // With a fraction, uPlot's ticks miss the whole seconds.
    const held = this.element.matches(":hover") ? this.#lanes.filter(({ heading }) => heading).map(({ name }) => name) : [];
    this.#lanes = models.flatMap((model) => {
      const lanes = model.lanes.map(inView);
      const name = modelName(model);
      return held.includes(name) || lanes.some(({ bars }) => bars.length) ? [{ name, heading: true, bars: [] }, ...lanes] : [];
    });
    const requests = new Set(this.#lanes.flatMap(({ bars }) => bars.map((bar) => bar.request)));
    this.shown = requests.size;
    refresh(this.#names, this.#lanes.map(({ name, heading }) => h("li", {}, heading ? h("h2", {}, name) : name)));
    this.#canvas.ariaLabel = "Requests over time. The list of generations has them as text.";
    this.#draw();
  }

  #draw() {
    const size = { width: this.#canvas.clientWidth, height: AXIS + LANE * Math.max(this.#lanes.length, 3) };
    const chart = (this.#chart ??= this.#create(size));
    chart.batch(() => {
      chart.setData([this.#range, [0, 0]]);
      chart.setSize(size);
    });
  }

  #create(size) {
    const options = {
      ...size,
      ms: 1,
      padding: [0, 0, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 6 } },
      scales: { x: { range: () => this.#range }, y: { range: [0, 1] } },
      axes: [{ ...axisOf(this.#canvas), side: 0, size: AXIS, space: 110, values: tickLabels }, { show: false }],
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: { draw: [(chart) => this.#paint(chart)], setSelect: [(chart) => this.#zoomToSelection(chart)] },
    };
    const chart = new uPlot(options, [this.#range, [0, 0]], this.#canvas);
    const onwheel = (event) => {
      event.preventDefault();
      const [from, to] = this.#range;
      const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? LANE : 1));
      const sideways = event.shiftKey || Math.abs(x) > Math.abs(y);
      const shift = sideways ? ((x || y) / chart.over.clientWidth) * (to - from) : 0;
      const [at, factor] = [chart.posToVal(event.offsetX, "x"), sideways ? 1 : 2 ** (y / 300)];
      this.onrange(at + (from - at) * factor + shift, at + (to - at) * factor + shift);
    };
    chart.over.addEventListener("wheel", onwheel, { passive: false });
    chart.over.addEventListener("pointermove", (event) => this.onhover(this.#barAt(event), event));
    chart.over.addEventListener("pointerleave", (event) => this.onhover(null, event));
    chart.over.addEventListener("click", (event) => this.#barAt(event) && this.onpick(this.#barAt(event), event));
    return chart;
  }

  #zoomToSelection(chart) {
    const { left, width } = chart.select;
    if (!width) return;
    chart.setSelect({ width: 0, height: 0 }, false);
    this.onrange(chart.posToVal(left, "x"), chart.posToVal(left + width, "x"));
  }

  #barAt({ offsetX, offsetY }) {
    const { bars = [], rows } = this.#lanes[Math.floor(offsetY / LANE)] ?? {};
    const row = Math.floor(((offsetY % LANE) / LANE) * rows);
    const [at, reach] = [offsetX, offsetX + REACH].map((pixel) => this.#chart.posToVal(pixel, "x"));
    const distance = (bar) => Math.max(bar.from - at, at - bar.to, 0);
    const near = bars.filter((bar) => bar.row === row && distance(bar) <= reach - at);
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }

  #paint({ ctx, bbox }) {
    const [from, to] = this.#range;
    const [unit, scale] = [devicePixelRatio, bbox.width / (to - from)];
    const x = (moment) => bbox.left + (Math.min(Math.max(moment, from), to) - from) * scale;
    const colours = Object.fromEntries(this.#swatches.map((swatch) => [swatch.dataset.kind, getComputedStyle(swatch, "::before").backgroundColor]));
    ctx.save();
    this.#lanes.forEach(({ bars, rows }, place) => {
      const pitch = (LANE * unit) / rows;
      const drawnTo = []; // For each row. Most of thousands of bars fall on a pixel that has one already.
      for (const bar of bars) {
        const { row, parts } = bar;
        const [left, right] = [x(bar.from), x(bar.to)];
        if (right <= drawnTo[row]) continue;
        const fill = (kind, left, width) => {
          const height = Math.max(pitch * 0.8 * KINDS[kind].height, unit);
          ctx.fillStyle = colours[kind];
          ctx.fillRect(left, bbox.top + place * LANE * unit + (row + 0.5) * pitch - height / 2, width, height);
        };
        if (right - left >= 2 * unit) {
          // The last pixel stays empty, to part it from the next request.
          for (const [kind, start, end] of parts) fill(kind, x(start), Math.max(Math.min(x(end), right - unit) - x(start), 0));
        } else {
          const [kind] = parts.reduce((a, b) => (b[2] - b[1] > a[2] - a[1] ? b : a));
          // Every request spends a moment in the queue, which must not look like a wait.
          const width = kind === "queue" && bar.times.end > bar.to ? right - left : unit;
          fill(kind, left, width);
          drawnTo[row] = left + width;
        }
      }
    });
    ctx.restore();
  }
}
