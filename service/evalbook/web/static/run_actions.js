// The dialogs that change a run.
(() => {
  const run = document.getElementById("acting").dataset;
  // By id, because an edit can change what the name in the address stands for.
  const showRun = () => leave(run.page);

  function jsonOrText(text) {
    try {
      // A long seed has more digits than a JavaScript number keeps.
      return /^-?\d{16,}$/.test(text) ? JSON.rawJSON(text) : JSON.parse(text);
    } catch {
      return text;
    }
  }

  // Only what was typed in is sent, so that a colleague's edit of another label stays.
  function editing(form) {
    const typed = new Set();
    const served = [...form.querySelectorAll(".entry")];
    form.addEventListener("reset", () => {
      typed.clear();
      for (const entry of form.querySelectorAll(".entry")) if (!served.includes(entry)) entry.remove();
    });
    form.addEventListener("input", ({ target }) => {
      const entry = target.closest(".entry");
      typed.add(entry ?? target);
      if (entry && !entry.nextElementSibling) {
        const blank = entry.cloneNode(true);
        for (const input of blank.children) input.value = "";
        entry.after(blank);
      }
    });
    onSubmit(form, async () => {
      const changes = {};
      for (const field of typed) {
        if (field.name) {
          const empty = field.name === "split" ? "" : null;
          changes[field.name] = field.value === "" ? empty : field.type === "number" ? field.valueAsNumber : field.value;
          continue;
        }
        const kind = field.parentElement.dataset.entries;
        const [key, value] = [...field.children].map((input) => input.value);
        const entries = (changes[kind] ??= Object.create(null));
        if (field.dataset.key) entries[field.dataset.key] ??= null;
        if (key) entries[key] = kind === "params" ? jsonOrText(value) : value;
      }
      await sendJson("PATCH", routeOf(form), changes);
      await showRun();
    });
  }

  function pinning(form) {
    let aliases = [];
    const typed = () => form.elements.alias.value.trim().replace(/^@/, "");
    const unpin = ({ alias }) => {
      const button = Object.assign(element("button", `Unpin @${alias}`), { type: "button" });
      button.onclick = () => sendJson("DELETE", routeOf(form, alias)).then(() => load(`@${alias} is unpinned.`), (error) => tell(form, "", error.message));
      return button;
    };
    async function load(status) {
      ({ aliases } = await callApi(routeOf(form)));
      document.getElementById("pins").replaceChildren(...aliases.filter((each) => each.run.id === run.run).map(unpin));
      if (status) tell(form, status);
    }
    form.addEventListener("opened", () => load().catch((error) => tell(form, "", error.message)));
    form.addEventListener("input", () => {
      const pinned = aliases.find((each) => each.alias === typed());
      tell(form, pinned ? `@${pinned.alias} now pins ${pinned.run.name}@${pinned.run.version}.` : "");
    });
    onSubmit(form, async () => {
      await sendJson("PUT", routeOf(form, typed()), { run: run.run });
      await load(`@${typed()} pins this run.`);
    });
  }

  function postingActuals(form) {
    const chooser = form.querySelector("[type=file]");
    let file, key;
    form.addEventListener("reset", () => (file = undefined));
    function address(dryRun) {
      const url = routeOf(form);
      for (const [name, value] of new FormData(form)) {
        for (const part of name === "id" ? value.split(",") : [value]) if (part.trim()) url.searchParams.append(name, part.trim());
      }
      if (dryRun) url.searchParams.set("dry_run", "true");
      return url;
    }
    const preview = previewer(form, async () => {
      const post = await sendFile(address(true), file);
      const counts = ["added", "changed", "unchanged", "unmatched"].map((name) => `${post[name].toLocaleString("en")} ${name}`);
      return [`${file.name} would give ${counts.join(", ")}.`, ...(post.notes ?? [])].join(" ");
    });
    // So that choosing a corrected file again counts as a change.
    chooser.addEventListener("click", () => (chooser.value = ""));
    form.addEventListener("change", () => {
      file = chooser.files[0] ?? file;
      key = newKey();
      if (file) preview();
    });
    onSubmit(form, async () => {
      if (!file) throw new Error("Choose a file first.");
      await sendFile(address(false), file, { "Idempotency-Key": key }).then(showRun);
    });
  }

  function defining(form) {
    const { formula, metric, better, unit } = form.elements;
    let known = [];
    let pause;
    const preview = previewer(form, async () => (formula.value.trim() ? (await sendJson("POST", formula.dataset.preview, { formula: formula.value })).sentence : ""));
    form.addEventListener("opened", () => callApi(routeOf(form)).then((reply) => (known = reply.metrics), (error) => tell(form, "", error.message)));
    formula.addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(preview, 300);
    });
    metric.addEventListener("input", () => {
      const taken = known.find((each) => each.name === metric.value.trim());
      document.getElementById("replaces").textContent = taken ? `${taken.name} exists already. Defining it again replaces it for every run, unless it is built in.` : "";
    });
    onSubmit(form, () => sendJson("PUT", routeOf(form, metric.value.trim()), { formula: formula.value, better: better.value, unit: unit.value }).then(showRun));
  }

  // The runs table keeps its ticks for the tab, and a deleted run has no row left to untick.
  function untick() {
    for (const key of Object.keys(sessionStorage).filter((each) => each.startsWith("evalbook-ticks "))) {
      const { ticked, kept } = JSON.parse(sessionStorage.getItem(key));
      const others = (ids) => ids.filter((id) => id !== run.run);
      sessionStorage.setItem(key, JSON.stringify({ ticked: others(ticked), kept: others(kept) }));
    }
  }

  editing(formOf("edit"));
  pinning(formOf("pin"));
  defining(formOf("define"));
  if (formOf("actuals")) postingActuals(formOf("actuals"));
  const lastList = () => sessionStorage.getItem(`evalbook-list ${new URL(run.runs, location).searchParams.get("project")}`) ?? run.runs;
  onSubmit(formOf("delete"), () => sendJson("DELETE", routeOf(formOf("delete"))).then(untick).then(() => leave(lastList())));
})();
