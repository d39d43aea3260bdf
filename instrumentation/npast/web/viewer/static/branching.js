// A click on an alternative runs the answer on from there. A shared page does not have this file.

import { HOME, act, status } from "./api.js";
import { offerBranches } from "./inspector.js";

// On a phone the alternatives open under the finger, where the second tap of a double tap lands.
const DOUBLE_TAP_MS = 500;

let [busy, tappedToken] = [false, -Infinity];

/** `whole` if the page counts a branch's kept tokens too, as a comparison does. */
export function allowBranches(whole = false) {
  addEventListener("pointerup", ({ target, pointerType }) => {
    if (pointerType === "touch" && target.closest(".token")) tappedToken = performance.now();
  });
  offerBranches(async ({ id }, { index }, alternative) => {
    if (busy || performance.now() - tappedToken < DOUBLE_TAP_MS) return;
    busy = true;
    document.body.classList.add("branching");
    status.textContent = "Branching…";
    try {
      const made = await act("branch", JSON.stringify({ id, index, token: alternative.id, whole }));
      location.assign(`${HOME}compare?${new URLSearchParams({ a: id, b: made.id })}`);
    } catch (error) {
      status.textContent = error.message;
    }
    document.body.classList.remove("branching");
    busy = false;
  });
}
