// Where a period's time went, and what to change. Each bar leads to its requests.

import { HOME, pageOf, read, runOf } from "./api.js";
import { fill, h } from "./dom.js";
import { duration } from "./format.js";
import { visible } from "./spelling.js";
import { stack, total } from "./stack.js";
import { prose } from "./summary.js";

const AGES = { "": "All that is stored", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days" };

export async function showReport(main) {
  document.title = "Report · npast";
  const since = new URLSearchParams(location.search).get("since") ?? "";
  const { time_spent, view } = await read("report", { since });
  const listOf = (filter) => `${HOME}?${new URLSearchParams({ ...filter, sort: "duration", ...(since && { since }) })}`;
  const bar = (filter, name, sizes) =>
    h("a.share", { href: listOf(filter) }, h("span", {}, name), h("span", {}, stack(sizes, duration)), h("small", {}, duration(total(sizes))));

  function item({ title, details, cause, is_code }) {
    if (is_code) return h("pre", {}, visible(title));
    const example = cause && h("a.jump", { href: (cause.code === "engine_failed" ? runOf : pageOf)(cause.example) }, "An example →");
    const all = cause && cause.code !== "engine_failed" && h("a.jump", { href: listOf({ finding: cause.code }) }, "Its requests →");
    return h(
      "article",
      {},
      h("header", {}, h("h3", {}, visible(title)), example, all),
      cause?.saves_ms > 0 && bar({ finding: cause.code }, "avoidable", { avoidable: cause.saves_ms }),
      cause && h("p.absent", {}, prose(cause.message)),
      details.map((detail) => h("p", {}, prose(detail))),
    );
  }

  const options = Object.entries({ [since]: since, ...AGES }).map(([value, label]) => h("option", { value, selected: value === since }, label));
  const period = h("select", { "aria-label": "Period", onchange: () => location.assign(`${HOME}report${period.value && "?since="}${period.value}`) }, options);
  const parts = Object.entries(time_spent).sort(([, a], [, b]) => b - a);
  fill(
    main,
    h(
      "div.report",
      { "--whole": total(time_spent) || 1 },
      h("header.title", {}, h("h1", {}, view.headline), period),
      parts.length > 0 &&
        h(
          "section.card",
          {},
          h("h2", {}, "Where the time went"),
          parts.map(([part, ms]) => bar({ part }, part, { [part]: ms })),
          h("p.absent", {}, view.figures.join(" · ")),
        ),
      view.sections.map(([title, items]) => h("section.card", {}, h("h2", {}, title), items.map(item))),
    ),
  );
}
