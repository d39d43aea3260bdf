// Choose the page from the address.

import { HOME, status } from "./api.js";
import { showComparison } from "./compare.js";
import { fill, h } from "./dom.js";
import { frame } from "./frame.js";
import { showList } from "./list.js";
import { showGeneration } from "./live.js";

const actions = h("div.actions");
const main = frame(HOME, localStorage, h("a", { href: HOME }, "Generations"), status, actions);
const path = location.pathname.slice(HOME.length);

try {
  if (path.startsWith("g/")) await showGeneration(main, actions, decodeURIComponent(path.slice(2)));
  else if (path === "compare") await showComparison(main, new URLSearchParams(location.search));
  else await showList(main);
} catch (error) {
  const title = error.status === 404 ? "Not in the store" : "This cannot be shown";
  fill(main, h("section.card.empty", {}, h("h1", {}, title), h("p", {}, error.message)));
}
