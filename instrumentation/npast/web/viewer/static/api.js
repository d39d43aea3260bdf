// Read from the server, asking for its key if it wants one.

import { h } from "./dom.js";

export const HOME = "/npast/";
export const pageOf = (id) => `${HOME}g/${encodeURIComponent(id)}`;
export const runOf = (id) => `${HOME}r/${encodeURIComponent(id)}`;
/** A browser would read a name such as ".." as a path, so then a turn stands for it. */
export const conversationOf = ({ conversation, id }) =>
  `${HOME}c/${encodeURIComponent(/^\.*$/.test(conversation) ? id : conversation)}`;
export const turnOf = (turn) => `${conversationOf(turn)}#${encodeURIComponent(turn.id)}`;
export const status = h("span.status", { role: "status" });

const KEY = "npast.key";
const AWAY = "The server does not answer.";
const LONGEST_ADDRESS = 8000; // A server may refuse more by hanging up.
let asking = null;

// Another tab has forgotten the key, so this one must not go on showing what the key opened.
addEventListener("storage", ({ key, newValue }) => {
  if ((key === KEY || key === null) && newValue === null) location.reload();
});

/** Throws the server's own message. An error without a `status` means that it did not answer. */
export async function request(path, query = {}, init = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  for (;;) {
    const key = localStorage.getItem(KEY);
    // A header holds bytes, one for each character.
    const bytes = String.fromCharCode(...new TextEncoder().encode(key ?? ""));
    const headers = key ? { authorization: `Bearer ${bytes}` } : {};
    const address = `${HOME}api/${path}?${new URLSearchParams(given)}`;
    if (address.length > LONGEST_ADDRESS) throw Object.assign(new Error("This search is too long."), { status: 414 });
    const sent = fetch(address, { ...init, headers: { ...init.headers, ...headers } });
    const response = await sent.catch(() => Promise.reject(new Error(AWAY)));
    if (response.ok) {
      status.textContent = "";
      return response;
    }
    if (response.status !== 401) {
      const { error } = await response.json().catch(() => ({}));
      // What is not npast's own JSON may come from a proxy in front of a server that is away.
      if (!error && response.status >= 500) throw new Error(AWAY);
      throw Object.assign(new Error(error?.message ?? `The server refused this with ${response.status}.`), { status: response.status });
    }
    await (asking ??= askForKey(key != null));
  }
}

export const read = async (path, query) => (await request(path, query)).json();

/** Change something, through a route of actions.py. */
export const act = async (path, body) =>
  (await request(path, {}, { method: "POST", body, headers: { "x-npast-action": "1" } })).json();

/** Call `step` again and again until it returns false, also after the server was away. */
export async function poll(step, milliseconds) {
  for (let first = true; ; first = false) {
    try {
      if ((first || !document.hidden) && (await step()) === false) return;
    } catch (error) {
      if (first) throw error;
      if (error.status === 404) return void (status.textContent = "This is no longer in the store.");
      status.textContent = error.status ? error.message : `${AWAY} Retrying…`;
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

/** The key is kept for other tabs and later visits, until this button is pressed. */
export function forgetKeyButton() {
  const onclick = () => {
    localStorage.removeItem(KEY);
    location.reload();
  };
  return localStorage.getItem(KEY) != null && h("button.link", { onclick }, "Forget the key");
}

function askForKey(again) {
  return new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      localStorage.setItem(KEY, input.value.trim());
      dialog.remove();
      asking = null;
      resolve();
    };
    const form = h(
      "form",
      { onsubmit },
      h("h2", {}, again ? "That key was refused" : "This server needs its API key"),
      h("label", {}, "The value of --api-key", input),
      h("button.button.primary", {}, "Open"),
    );
    // A browser does not let a page refuse Escape twice, and there is nothing to see behind it.
    const onclose = () => dialog.isConnected && dialog.showModal();
    const dialog = h("dialog.card", { onclose }, form);
    document.body.append(dialog);
    dialog.showModal();
  });
}
