// Takes the place of page.js in a saved report, where there is no server and may be no storage.
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  root.dataset.theme = prefersDark.matches ? "dark" : "light";
  dispatchEvent(new Event("themechange"));
}
applyTheme();
prefersDark.addEventListener("change", applyTheme);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}
