// The bar at the top of every page, and the switch between light and dark.

import { h } from "./dom.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

function applyTheme(chosen) {
  root.dataset.theme = chosen ?? (DARK.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

/**
 * Build the page around an empty `main`, and return that. `storage` keeps the chosen theme:
 * a shared file passes a stand-in, since where it is opened there may be none.
 */
export function frame(home, storage, ...more) {
  const toggle = () => {
    storage.setItem("npast.theme", root.dataset.theme === "dark" ? "light" : "dark");
    applyTheme(storage.getItem("npast.theme"));
  };
  DARK.addEventListener("change", () => applyTheme(storage.getItem("npast.theme")));
  applyTheme(storage.getItem("npast.theme"));
  const logo = h("span.logo", { "aria-hidden": "true" }, h("i"), h("i"), h("i"));
  const main = h("main");
  document.body.replaceChildren(
    h(
      "nav",
      {},
      h(home ? "a.brand" : "span.brand", { href: home }, logo, "npast"),
      more,
      h("button.theme", { onclick: toggle, "aria-label": "Switch between light and dark" }),
    ),
    main,
  );
  return main;
}
