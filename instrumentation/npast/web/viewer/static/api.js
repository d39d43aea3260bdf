// Read from the server, asking for its key if it wants one.

import { h } from "./dom.js";

export const HOME = "/npast/";
export const pageOf = (id) => `${HOME}g/${encodeURIComponent(id)}`;
export const status = h("span.status", { role: "status" });

let asking = null;

/** Throws the server's own message. An error without a `status` means that it did not answer. */
export async function request(path, query = {}, init = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  for (;;) {
    const key = sessionStorage.getItem("npast.key");
    // A header holds bytes, one for each character.
    const bytes = String.fromCharCode(...new TextEncoder().encode(key ?? ""));
    const headers = key ? { authorization: `Bearer ${bytes}` } : {};
    const address = `${HOME}api/${path}?${new URLSearchParams(given)}`;
    const response = await fetch(address, { ...init, headers: { ...init.headers, ...headers } });
    if (response.ok) return response;
    if (response.status !== 401) {
      const { error } = await response.json();
      throw Object.assign(new Error(error.message), { status: response.status });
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
      status.textContent = "";
    } catch (error) {
      if (first) throw error;
      status.textContent = error.status ? error.message : "The server does not answer. Retrying…";
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

function askForKey(again) {
  return new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("npast.key", input.value.trim());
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
    const dialog = h("dialog.card", { oncancel: (event) => event.preventDefault() }, form);
    document.body.append(dialog);
    dialog.showModal();
  });
}
