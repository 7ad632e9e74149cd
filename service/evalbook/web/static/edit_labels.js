// The dialog "Edit labels". Only what was changed is sent, so that a colleague's edit of another label stays.
(() => {
  const form = formOf("edit");
  const served = [...form.querySelectorAll(".entry")];
  const before = new Map([...form.elements].map((field) => [field, field.value]));
  const changed = (field) => field.value.trim() !== (before.get(field) ?? "").trim();

  // A number only if nothing is lost: 3.10 is a version, 12e4567 a commit, and a float holds 15 digits.
  function numberOrText(text) {
    if (String(Number(text)) === text) return Number(text);
    const [, whole, fraction, power] = text.match(/^-?(\d+)(?:\.(0|\d*[1-9]))?(e[-+]\d\d?)?$/) ?? [];
    const fits = fraction || power ? `${whole}${fraction ?? ""}`.replace(/^0+/, "").length <= 15 : whole && BigInt(text) >= -(2n ** 63n) && BigInt(text) < 2n ** 64n;
    return fits ? JSON.rawJSON(text) : text;
  }

  function paramValue(text) {
    try {
      // To the API, null would mean "remove this key".
      return JSON.parse(text, (_, value, context) => (typeof value === "number" ? numberOrText(context.source) : value)) ?? text;
    } catch {
      return text;
    }
  }

  function changedEntries(fieldset) {
    const kind = fieldset.dataset.kind;
    const [removed, set, keys] = [[], [], new Set()];
    for (const { dataset: was, children: [keyField, valueField] } of fieldset.querySelectorAll(".entry")) {
      const key = changed(keyField) ? keyField.value.trim() : was.key;
      const text = valueField.value.trim();
      if (!key && changed(valueField) && text) throw new Error(`The ${kind} “${text}” has no key. Give it one, or clear its value.`);
      if (key && keys.has(key)) throw new Error(`Two ${kind}s have the key “${key}”. Rename or clear one.`);
      keys.add(key);
      if (was.key && was.key !== key) removed.push([was.key, null]);
      if (!key || !(changed(keyField) || changed(valueField))) continue;
      if (changed(valueField) || !was.key) set.push([key, kind === "param" ? paramValue(text) : text]);
      else if (was.value === "null") throw new Error(`“${was.key}” has no value, so it cannot be renamed. Give it one.`);
      else set.push([key, paramValue(was.value)]);
    }
    return Object.fromEntries([...removed, ...set]);
  }

  function labelValue(field) {
    const text = field.value.trim();
    if (!text && field.required) throw new Error("The run needs a name.");
    if (!text) return field.name === "split" ? "" : null;
    if (field.type !== "number") return text;
    return Number.isSafeInteger(field.valueAsNumber) ? field.valueAsNumber : numberOrText(text);
  }

  form.addEventListener("reset", () => {
    for (const entry of form.querySelectorAll(".entry")) if (!served.includes(entry)) entry.remove();
  });

  form.addEventListener("input", ({ target }) => {
    const entry = target.closest(".entry");
    if (entry && !entry.nextElementSibling) {
      const blank = entry.cloneNode(true);
      for (const input of blank.children) input.value = "";
      entry.after(blank);
    }
    const typed = [...form.querySelectorAll("[data-kind=param] input:last-child")].filter(changed).map((field) => field.value.trim());
    const texts = typed.filter((text) => text && paramValue(text) === text && (text === "null" || !isNaN(text)));
    tell(form, texts.map((text) => `“${text}” will be saved as text, exactly as it is typed.`).join(" "));
  });

  onSubmit(form, async () => {
    const changes = Object.fromEntries([...form.querySelectorAll("[name]")].filter(changed).map((field) => [field.name, labelValue(field)]));
    for (const fieldset of form.querySelectorAll("[data-kind]")) changes[`${fieldset.dataset.kind}s`] = changedEntries(fieldset);
    await sendJson("PATCH", routeOf(form), changes);
    // By id, because an edit can change what the name in the address stands for.
    await leave(document.getElementById("acting").dataset.page);
  });
})();
