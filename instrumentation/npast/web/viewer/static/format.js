// Numbers and times as people read them. An unknown value stays `undefined`, and is left out.

const known = (format) => (value) => (value == null ? undefined : format(value));

export const count = known((value) => value.toLocaleString("en"));

export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Never rounds to a certainty that the model did not have. */
export const percent = known((prob) => {
  if (prob === 0 || prob === 1) return `${prob * 100}%`;
  if (prob > 0.999) return ">99.9%";
  if (prob < 0.0001) return "<0.01%";
  return `${(prob * 100).toFixed(prob < 0.01 ? 2 : 1)}%`;
});

export const duration = known((ms) => {
  if (ms >= 600_000) return `${count(Math.round(ms / 60_000))} min`;
  if (ms >= 1000) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  return `${ms.toFixed(ms < 1 ? 2 : ms < 100 ? 1 : 0)} ms`;
});

export const speed = known((perSecond) => perSecond.toFixed(perSecond < 100 ? 1 : 0));

/** Settings pass through 32-bit floats, which turn 0.95 into 0.949999988079071. */
export const setting = known((value) => {
  if (Array.isArray(value)) return value.map((item) => JSON.stringify(item)).join(", ");
  const fraction = typeof value === "number" && !Number.isInteger(value);
  return String(fraction ? Number(value.toPrecision(6)) : value);
});

const DAY_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const THIS_YEAR = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const OTHER_YEAR = new Intl.DateTimeFormat([], { dateStyle: "short", timeStyle: "short" });
const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium" });

export const moment = known((ns) => DAY_AND_TIME.format(ns / 1e6));

/** The time, after the day unless that is today. */
export const briefMoment = known((ns) => {
  const then = new Date(ns / 1e6);
  if (then.toDateString() === new Date().toDateString()) return TIME.format(then);
  return (then.getFullYear() === new Date().getFullYear() ? THIS_YEAR : OTHER_YEAR).format(then);
});
