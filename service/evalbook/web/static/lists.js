// Ticks on the runs table and on a sweep.
const anyOf = (ids) => `id in (${ids.map((id) => `'${id}'`).join(", ")})`;

// The runs table keeps its ticks for the tab, so that they outlast paging, sorting and searching.
function keepTicks(bar, form) {
  const key = `evalbook-ticks ${bar.dataset.ticks}`;
  const read = () => JSON.parse(sessionStorage.getItem(key)) ?? { ticked: [], kept: [] };

  function show({ ticked, kept }) {
    sessionStorage.setItem(key, JSON.stringify({ ticked, kept }));
    form.querySelectorAll("[name=run][hidden]").forEach((box) => box.remove());
    const boxes = [...form.querySelectorAll("[name=run]")];
    for (const box of boxes) Object.assign(box, { checked: ticked.includes(box.value), disabled: kept.includes(box.value) });
    const elsewhere = ticked.filter((id) => !boxes.some((box) => box.value === id));
    for (const value of elsewhere) form.append(Object.assign(element("input", ""), { type: "checkbox", name: "run", value, checked: true, hidden: true }));
    bar.hidden = !ticked.length && !kept.length;
    const count = `${ticked.length} ticked` + (elsewhere.length ? `, ${elsewhere.length} not on this page` : "");
    bar.querySelector("span").textContent = kept.length ? `Set a has ${kept.length}. Tick set b: ${count}` : count;
    bar.querySelector("[data-keep-set]").hidden = kept.length > 0;
    const sets = new URLSearchParams({ a_runs: anyOf(kept), b_runs: anyOf(ticked) });
    Object.assign(bar.querySelector("a"), { href: `${bar.dataset.compareSets}&${sets}`, hidden: !kept.length || !ticked.length });
    countTicks();
  }

  form.addEventListener("change", ({ target }) => {
    const { ticked, kept } = read();
    show({ kept, ticked: target.checked ? [...ticked, target.value] : ticked.filter((id) => id !== target.value) });
  });
  bar.querySelector("[data-keep-set]").addEventListener("click", () => show({ ticked: [], kept: read().ticked }));
  bar.querySelector("[data-clear-ticks]").addEventListener("click", () => show({ ticked: [], kept: [] }));
  addEventListener("pageshow", () => {
    show(read());
    // Deleting a run leads back here, to the same search and page.
    sessionStorage.setItem(`evalbook-list ${bar.dataset.ticks}`, location.href);
  });
}

// Each box holds the search for one group's runs, and a side is all of its ticked groups.
function joinSets(form) {
  function update() {
    for (const side of "ab") {
      const boxes = [...form.querySelectorAll(`[data-side=${side}]:checked`)];
      form.elements[`${side}_runs`].value = boxes.map((box) => (boxes.length > 1 ? `(${box.value})` : box.value)).join(" or ");
    }
    form.querySelector("button").disabled = !form.elements.a_runs.value || !form.elements.b_runs.value;
  }
  form.addEventListener("change", ({ target }) => {
    for (const box of target.closest("tr").querySelectorAll("[data-side]")) box.checked &&= box === target;
    update();
  });
  // The browser restores ticks after Back only once the page is shown.
  addEventListener("pageshow", () => setTimeout(update));
}

document.querySelectorAll("[data-ticks]").forEach((bar) => keepTicks(bar, document.querySelector("#ticked")));
document.querySelectorAll("[data-sets]").forEach(joinSets);

// After Back, a control must name what the page shows, and not what was last chosen in it.
const controls = document.querySelectorAll("form.picker, form.search, .menu form");
controls.forEach((form) => (form.autocomplete = "off"));
addEventListener("pageshow", ({ persisted }) => persisted && controls.forEach((form) => form.reset()));
