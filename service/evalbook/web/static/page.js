// Loaded before the page is drawn, so that the theme never flashes.
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  root.dataset.theme = localStorage.getItem("evalbook-theme") ?? (prefersDark.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}
applyTheme();
prefersDark.addEventListener("change", applyTheme);

function csrfHeaders() {
  const token = document.querySelector("meta[name=csrf-token]")?.content;
  return token ? { "X-CSRF-Token": token } : {};
}

async function callApi(url, options = {}) {
  const response = await reach(url, options);
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.detail ?? `The server answered ${response.status}.`);
  return reply;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function countTicks() {
  const button = document.querySelector("[data-compare]");
  if (!button) return;
  const ticked = document.querySelectorAll("#ticked :checked").length;
  button.disabled = ticked !== 2;
  button.textContent = ticked === 2 ? "Compare" : "Tick two to compare";
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit]")) target.form.requestSubmit();
  countTicks();
});
addEventListener("pageshow", countTicks);

// A menu that is closed without being applied forgets what was ticked in it.
function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu.contains(except)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}
addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));
addEventListener("toggle", ({ target }) => target.matches(".menu:not([open])") && target.querySelector("form")?.reset(), true);

// On a phone, an error can be far from the button that caused it.
function revealErrors(nodes) {
  nodes.find((node) => node.matches?.("[role=alert]") && node.textContent && node.checkVisibility())?.scrollIntoView({ block: "nearest" });
}
addEventListener("load", () => {
  revealErrors([...document.querySelectorAll("[role=alert]")]);
  const changed = (changes) => revealErrors(changes.flatMap(({ target, addedNodes }) => [target, ...addedNodes]));
  new MutationObserver(changed).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
});

addEventListener("click", async ({ target }) => {
  closeMenus(target);
  if (target.matches("[data-theme-switch]")) {
    localStorage.setItem("evalbook-theme", root.dataset.theme === "dark" ? "light" : "dark");
    applyTheme();
  } else if (target.matches("[data-sign-out]")) {
    await signOut(target.dataset.signOut);
  }
});

addEventListener("DOMContentLoaded", () => {
  countTicks();
  document.querySelectorAll("[data-fragment]").forEach(async (holder) => {
    const response = await fetch(holder.dataset.fragment).catch(() => null);
    // The server has escaped every value in a fragment, as in any page.
    if (response?.ok) holder.innerHTML = await response.text();
    else holder.replaceChildren(element("p", "This could not be loaded. Reload the page to try again.", "error"));
  });
});
