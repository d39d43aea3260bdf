// Delete one generation or run for good, after asking.

import { HOME, act, read } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";

export const deleteButton = (id, noun = "generation") => h("button.button", { onclick: () => ask(id, noun) }, "Delete…");

function ask(id, noun) {
  const question = (others) => `Delete this ${noun}${others} for good?`;
  const heading = h("h2", {}, question(" and any experiments made from it"));
  read("experiments", { id }).then(
    (made) => (heading.textContent = question(made ? ` and ${plural(made, "experiment")} made from it` : "")),
    () => {},
  );
  const outcome = h("p", { role: "alert" });
  const confirm = h("button.button.primary", {}, "Delete");
  const cancel = h("button.button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = cancel.disabled = true;
    outcome.textContent = "Deleting. A large store takes a while…";
    try {
      await act("delete", id);
      location.replace(noun === "run" ? `${HOME}runs` : HOME);
    } catch (error) {
      outcome.textContent = error.status ? error.message : "The server does not answer.";
      confirm.disabled = cancel.disabled = false;
    }
  };
  const form = h(
    "form",
    { onsubmit },
    heading,
    noun === "run"
      ? h("p", {}, "Its generations stay.")
      : h("p", {}, "Other turns may repeat its text: ", h("code", {}, "npast delete --search TEXT"), " finds those."),
    h("p", {}, "Spans that were already sent are beyond npast's reach."),
    outcome,
    confirm,
    cancel,
  );
  const dialog = h("dialog.card", { onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
