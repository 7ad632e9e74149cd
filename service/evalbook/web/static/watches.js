// The dialogs of the watches page. The button that opens the form has its fields' texts in data-texts.
const watchForm = formOf("watch");
const controls = [...watchForm.querySelectorAll("label:has(small.error) [name]")];
const textOf = (control) => (control.type === "checkbox" ? (control.checked ? "on" : "") : control.value);
let isNew;
let atFirst;

function showFaults(faults) {
  for (const control of controls) {
    control.ariaInvalid = control.name in faults ? "true" : null;
    control.closest("label").querySelector(".error").textContent = faults[control.name] ?? "";
  }
  const first = controls.find((control) => control.ariaInvalid);
  first?.focus();
  first?.closest("label").scrollIntoView({ block: "center" });
}

watchForm.addEventListener("opened", ({ detail: { dataset } }) => {
  const { watch, webhook, without_webhook: removal } = watchForm.elements;
  const texts = JSON.parse(dataset.texts);
  for (const control of controls) {
    if (control.type === "checkbox") control.checked = Boolean(texts[control.name]);
    else control.value = texts[control.name] ?? "";
  }
  isNew = "new" in dataset;
  atFirst = new Map(controls.map((control) => [control, textOf(control)]));
  watch.readOnly = !isNew;
  webhook.disabled = false;
  webhook.placeholder = dataset.host ? `Leave empty to keep the one on ${dataset.host}` : "https://hooks.example.com/…";
  removal.closest("label").hidden = !dataset.host;
  showFaults({});
  watchForm.parentElement.scrollTop = 0;
});

watchForm.elements.without_webhook.addEventListener("change", ({ target }) => {
  watchForm.elements.webhook.disabled = target.checked;
});

onSubmit(watchForm, async () => {
  const { watch, without_webhook: removal } = watchForm.elements;
  const edited = controls.filter((control) => control !== watch && (isNew || textOf(control) !== atFirst.get(control)));
  const changed = Object.fromEntries(edited.map((control) => [control.name, textOf(control)]));
  if (!changed.webhook?.trim()) delete changed.webhook;
  if (removal.checked) changed.webhook = "";
  showFaults({});
  tell(watchForm, "");
  const body = { watch: isNew ? watch.value.trim() : watch.value, is_new: isNew, changed };
  const { faults, secret } = await sendJson("POST", routeOf(watchForm), body);
  if (faults) {
    watchForm.parentElement.open || watchForm.parentElement.showModal();
    return showFaults(faults);
  }
  if (!secret) return leave();
  watchForm.parentElement.close();
  document.querySelector("#secret code").textContent = secret;
  document.getElementById("secret").showModal();
});

document.getElementById("secret").addEventListener("close", ({ target }) => {
  target.querySelector("code").textContent = "";
  leave();
});

// An address with a model's name opens the form. The name is then dropped, so that a reload does not.
const address = new URL(location.href);
if (address.searchParams.get("name")) {
  address.searchParams.delete("name");
  history.replaceState(null, "", address);
  const opener = document.querySelector("[data-new]");
  opener.click();
  opener.dataset.texts = opener.dataset.blank;
}
