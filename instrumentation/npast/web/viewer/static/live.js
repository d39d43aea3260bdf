// The page of one stored generation, which grows while that runs.

import { HOME, pageOf, poll, read, request, runOf, status, turnOf } from "./api.js";
import { allowBranches } from "./branching.js";
import { deleteButton } from "./deleting.js";
import { fill, h, refresh } from "./dom.js";
import { GenerationView } from "./generation.js";

export async function showGeneration(main, actions, about, first) {
  if (about.generates) allowBranches();
  const tokens = [];
  const stepsBeside = (id) => read("steps", { id }).catch((error) => ((status.textContent = error.message), []));
  const view = new GenerationView(tokens, { pageOf, stepsBeside });
  const path = `generations/${encodeURIComponent(first.id)}`; // "last" must not move on to another.
  let [prompt, chosen, speed, waited] = [null, [], null, null];

  await poll(async () => {
    const query = { start: tokens.length, prompt: prompt?.tokens ? 0 : null };
    let generation = view.generation ? await read(path, query) : first;
    if (view.generation && generation.outcome !== "running") {
      // The end can settle what earlier tokens left open, such as their n_past.
      generation = await read(path);
      if (generation.tokens.length < tokens.length) location.reload();
      [tokens.length, chosen, speed] = [0, [], null];
    }
    for (const token of generation.tokens) tokens.push(token);
    chosen = chosen.concat(generation.view.chosen);
    speed = generation.view.tokens_per_second ?? speed;
    waited = generation.view.first_token_ms ?? waited;
    prompt = { tokens: prompt?.tokens, ...generation.prompt };
    if (!view.element.isConnected) fill(main, view.element);
    view.update({ ...generation, prompt, tokens, view: { ...generation.view, chosen, tokens_per_second: speed, first_token_ms: waited } });
    refresh(actions, links(generation, about.jaeger_url));
    return generation.outcome === "running";
  }, 300);
}

function links({ id, run, derived, trace_id, sampled, conversation, turn, start_ns, end_ns }, jaeger) {
  const traced = /^https?:\/\//i.test(jaeger) && trace_id && sampled !== false;
  // The request fills the middle half of the view. One that has no end is looked for among the latest.
  const ms = Math.max((end_ns - start_ns) / 1e6, 10);
  const around = new URLSearchParams(ms ? { to: Math.round(end_ns / 1e6 + ms / 2), span: Math.round(2 * ms) } : {});
  return [
    derived && h("a.button", { href: `${HOME}compare?${new URLSearchParams({ a: derived.from, b: id })}` }, "Compare with its origin"),
    derived && h("a.button", { href: `${pageOf(derived.from)}#t${derived.token_index ?? 0}` }, "Origin"),
    start_ns && h("a.button", { href: `${HOME}server?${around}`, title: "What else the server did" }, "Meanwhile"),
    conversation && h("a.button", { href: turnOf({ conversation, id }) }, turn ? `Turn ${turn} of its conversation` : "Conversation"),
    run && h("a.button", { href: runOf(run), title: "How its engine was started" }, "Run"),
    traced && h("a.button", { href: `${jaeger.replace(/\/$/, "")}/trace/${trace_id}` }, "Jaeger"),
    h("a.button", { href: `${HOME}?${new URLSearchParams({ pick: id })}` }, "Compare…"),
    h("button.button", { onclick: () => share(id), title: "Save as one HTML file" }, "Share"),
    deleteButton(id),
  ];
}

async function share(id) {
  try {
    const file = await (await request(`share/${encodeURIComponent(id)}`)).blob();
    h("a", { href: URL.createObjectURL(file), download: `npast-${id}.html` }).click();
  } catch (error) {
    status.textContent = error.message;
  }
}
