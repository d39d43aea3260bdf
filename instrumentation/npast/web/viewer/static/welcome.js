// What the list says while the store is empty.

import { h } from "./dom.js";

const WAYS = [
  ["A small model, to try it", "npast demo"],
  ["Your own llama-server", "npast run -- llama-server -m model.gguf"],
  ["llama-cpp-python", "npast.instrument(store=True)"],
  ["A log that you already have", "npast import server.log"],
];

/** `generates` is false of `npast ui`, which has no model behind it. */
export function welcome({ generates, keyed, prefix }) {
  const request = [
    `curl ${location.origin}${prefix}/v1/chat/completions`,
    "-H 'Content-Type: application/json'",
    keyed && "-H 'Authorization: Bearer YOUR_KEY'",
    `-d '{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 100}'`,
  ];
  const ways = generates ? [["A request to try", request.filter(Boolean).join(" \\\n  ")]] : WAYS;
  const advice = generates
    ? "Send this server a request, and it will appear here."
    : "This page only shows what is stored. Record a generation in any of these ways, and it will appear here.";
  const copy = (text) => {
    const onclick = async ({ target }) => {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    };
    // There is no clipboard on a plain HTTP page from another machine.
    return navigator.clipboard && h("button.link", { onclick }, "Copy");
  };
  const way = ([what, how]) => [h("dt", {}, what, copy(how)), h("dd", {}, h("code", {}, how))];
  return h("section.card.empty", {}, h("h1", {}, "No generations yet"), h("p", {}, advice), h("dl", {}, ways.map(way)));
}
