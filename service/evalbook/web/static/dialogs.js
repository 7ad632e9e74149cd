// Dialogs that change something. Each one calls the API, as a program would. dialog_macros.html makes them.
const formOf = (id) => document.querySelector(`dialog[id="${id}"] form`);

function routeOf(form, name) {
  const url = new URL(form.getAttribute("data-route"), location.href);
  if (name) url.pathname += `/${encodeURIComponent(name)}`;
  return url;
}

// Never settles, so that the dialog takes no second click while the next page loads.
function leave(url) {
  if (url) location.replace(url);
  else location.reload();
  return new Promise(() => {});
}

// A message moves the buttons, so it waits while one is held down. Otherwise the click would miss.
let buttonReleased;
addEventListener("pointerdown", ({ target, button }) => {
  if (button !== 0 || !target.closest("dialog button")) return;
  buttonReleased = new Promise((release) => {
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { once: true });
  });
});

async function tell(form, status, problem = "") {
  await buttonReleased;
  form.querySelector("footer [role=status]").textContent = inPageWords(status, form);
  Object.assign(form.querySelector("footer [role=alert]"), { textContent: inPageWords(problem, form), hidden: !problem });
  // A field that the error asks for may be folded away.
  for (const [, name] of problem.matchAll(/`(\w+)/g)) form.querySelector(`details:has([name="${name}"])`)?.setAttribute("open", "");
}

// Does one change at a time, and shows its error. A change that is on its way cannot be cancelled.
async function attempt(form, act) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    await act();
  } catch (error) {
    if (!form.parentElement.open) form.parentElement.showModal();
    tell(form, "", error.message);
  }
  form.ariaBusy = null;
}

function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, act);
  });
}

// Shows the answer to the latest question only, whichever arrives last.
function previewer(form, ask) {
  let latest = 0;
  for (const type of ["reset", "submit"]) form.addEventListener(type, () => latest++);
  return async () => {
    const mine = ++latest;
    const [status, problem] = await ask().then((text) => [text], (error) => ["", error.message]);
    if (mine === latest) tell(form, status, problem);
  };
}

addEventListener("click", ({ target }) => {
  if (target.matches("dialog [data-close]") && !target.form.ariaBusy) target.closest("dialog").close();
  const opener = target.closest("[data-open]");
  if (!opener) return;
  const form = formOf(opener.dataset.open);
  // Whatever was typed and not saved is discarded. Scripts that keep more listen for "reset".
  form.reset();
  tell(form, "");
  if (opener.dataset.route) form.setAttribute("data-route", opener.dataset.route);
  if (opener.dataset.title) form.querySelector("h2").textContent = form.parentElement.ariaLabel = opener.dataset.title;
  form.parentElement.showModal();
  form.dispatchEvent(new CustomEvent("opened", { detail: opener }));
});

addEventListener("cancel", (event) => {
  if (event.target.querySelector("form[aria-busy]")) event.preventDefault();
}, true);

for (const form of document.querySelectorAll("dialog form[data-method]")) {
  onSubmit(form, () => sendJson(form.getAttribute("data-method"), routeOf(form)).then(() => leave()));
}
