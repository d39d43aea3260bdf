// Choose the page from the address.

import { HOME, read, status } from "./api.js";
import { fill, h } from "./dom.js";
import { frame } from "./frame.js";

const actions = h("div.actions");
const links = [
  h("a", { href: HOME, "data-list": "" }, "Generations"),
  h("a", { href: `${HOME}?grouped=1`, "data-list": "1" }, "Conversations"),
  h("a", { href: `${HOME}report` }, "Report"),
  h("a", { href: `${HOME}server` }, "Server"),
  h("a", { href: `${HOME}runs` }, "Runs"),
  h("a", { href: `${HOME}explain` }, "Explain a log"),
];
const main = frame(HOME, localStorage, links, status, actions);
const path = location.pathname.slice(HOME.length);

try {
  if (path.startsWith("g/")) {
    // All at once: the server takes as long to read a long generation as the code takes to load.
    const [{ showGeneration }, about, generation] = await Promise.all([
      import("./live.js"),
      read("about"),
      read(`generations/${encodeURIComponent(decodeURIComponent(path.slice(2)))}`),
    ]);
    await showGeneration(main, actions, about, generation);
  } else if (path.startsWith("c/")) {
    const { showConversation } = await import("./conversation.js");
    await showConversation(main, decodeURIComponent(path.slice(2)));
  } else if (path.startsWith("r/")) {
    const { showRun } = await import("./runs.js");
    await showRun(main, actions, decodeURIComponent(path.slice(2)));
  } else if (path === "runs") {
    const { showRuns } = await import("./runs.js");
    await showRuns(main);
  } else if (path === "report") {
    const { showReport } = await import("./report.js");
    await showReport(main);
  } else if (path === "compare") {
    const { showComparison } = await import("./compare.js");
    await showComparison(main, new URLSearchParams(location.search));
  } else if (path === "server") {
    const [{ showServer }, latest] = await Promise.all([import("./server.js"), read("activity")]);
    await showServer(main, latest);
  } else if (path === "explain") {
    const { showPasteBox } = await import("./paste.js");
    showPasteBox(main);
  } else {
    const { showList } = await import("./list.js");
    await showList(main);
  }
} catch (error) {
  const title = error.status === 404 ? "Not in the store" : "This cannot be shown";
  fill(main, h("section.card.empty", {}, h("h1", {}, title), h("p", {}, error.message)));
}
