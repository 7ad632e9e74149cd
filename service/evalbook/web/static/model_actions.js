// Retires a model or brings it back, and sets or clears its baseline.
(() => {
  const change = (form, settings) => sendJson("PATCH", routeOf(form), { name: form.elements.name.value, ...settings }).then(() => leave());
  const [baseline, retire] = [formOf("baseline"), formOf("retire")];
  onSubmit(baseline, () => change(baseline, { baseline_from: baseline.elements.baseline_from.value }));
  baseline.querySelector("[data-clear]")?.addEventListener("click", () => attempt(baseline, () => change(baseline, { baseline_from: null })));
  onSubmit(retire, () => change(retire, { retired: retire.elements.retired.value === "yes" }));
})();
