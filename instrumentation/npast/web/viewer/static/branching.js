// A click on an alternative runs the answer on from there. A shared page does not have this file.

import { HOME, act, status } from "./api.js";
import { offerBranches } from "./inspector.js";

let busy = false;

export function allowBranches() {
  offerBranches(async ({ id }, { index }, alternative) => {
    if (busy) return;
    busy = true;
    document.body.classList.add("branching");
    status.textContent = "Branching…";
    try {
      const made = await act("branch", JSON.stringify({ id, index, token: alternative.id }));
      location.assign(`${HOME}compare?${new URLSearchParams({ a: id, b: made.id })}`);
    } catch (error) {
      status.textContent = error.message;
    }
    document.body.classList.remove("branching");
    busy = false;
  });
}
