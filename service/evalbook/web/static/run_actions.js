// The dialogs that change a run. Each one calls the API, as a program would.
(() => {
  const run = document.getElementById("acting").dataset;
  const formOf = (id) => document.querySelector(`dialog#${id} form`);
  // By id, because an edit can change what the name in the address stands for.
  const showRun = () => location.replace(run.page);

  function route(form, name) {
    const url = new URL(form.getAttribute("data-route"), location.href);
    if (name) url.pathname += `/${encodeURIComponent(name)}`;
    return url;
  }

  function tell(form, status, problem = "") {
    form.querySelector("[role=status]").textContent = status;
    Object.assign(form.querySelector("[role=alert]"), { textContent: inPageWords(problem, form), hidden: !problem });
  }

  function onSubmit(form, act) {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const button = form.querySelector("[type=submit]");
      button.disabled = true;
      await act().catch((error) => tell(form, "", error.message));
      button.disabled = false;
    });
  }

  // Shows the answer to the latest question only, whichever arrives last. Says whether it was a good one.
  function previewer(form, ask) {
    let latest = 0;
    return async () => {
      const mine = ++latest;
      const [status, problem] = await ask().then((text) => [text], (error) => ["", error.message]);
      if (mine === latest) tell(form, status, problem);
      return mine === latest && !problem;
    };
  }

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
      await sendJson("PATCH", route(form), changes);
      showRun();
    });
  }

  function pinning(form) {
    let aliases = [];
    const typed = () => form.elements.alias.value.trim().replace(/^@/, "");
    const unpin = ({ alias }) => {
      const button = Object.assign(element("button", `Unpin @${alias}`), { type: "button" });
      button.onclick = () => sendJson("DELETE", route(form, alias)).then(() => load(`@${alias} is unpinned.`), (error) => tell(form, "", error.message));
      return button;
    };
    async function load(status) {
      ({ aliases } = await callApi(route(form)));
      document.getElementById("pins").replaceChildren(...aliases.filter((each) => each.run.id === run.run).map(unpin));
      if (status) tell(form, status);
    }
    form.addEventListener("opened", () => load().catch((error) => tell(form, "", error.message)));
    form.addEventListener("input", () => {
      const pinned = aliases.find((each) => each.alias === typed());
      tell(form, pinned ? `@${pinned.alias} now pins ${pinned.run.name}@${pinned.run.version}.` : "");
    });
    onSubmit(form, async () => {
      await sendJson("PUT", route(form, typed()), { run: run.run });
      await load(`@${typed()} pins this run.`);
    });
  }

  function postingActuals(form) {
    const chooser = form.querySelector("[type=file]");
    const button = form.querySelector("[type=submit]");
    let file, key;
    function address(dryRun) {
      const url = route(form);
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
    form.addEventListener("change", async () => {
      file = chooser.files[0] ?? file;
      key = newKey();
      button.disabled = true;
      if (file && (await preview())) button.disabled = false;
    });
    onSubmit(form, () => sendFile(address(false), file, { "Idempotency-Key": key }).then(showRun));
  }

  function defining(form) {
    const { formula, metric, better, unit } = form.elements;
    let known = [];
    let pause;
    const preview = previewer(form, async () => (formula.value.trim() ? (await sendJson("POST", formula.dataset.preview, { formula: formula.value })).sentence : ""));
    form.addEventListener("opened", () => callApi(route(form)).then((reply) => (known = reply.metrics), (error) => tell(form, "", error.message)));
    formula.addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(preview, 300);
    });
    metric.addEventListener("input", () => {
      const taken = known.find((each) => each.name === metric.value.trim());
      document.getElementById("replaces").textContent = taken ? `${taken.name} exists already. Defining it again replaces it for every run, unless it is built in.` : "";
    });
    onSubmit(form, () => sendJson("PUT", route(form, metric.value.trim()), { formula: formula.value, better: better.value, unit: unit.value }).then(showRun));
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
  onSubmit(formOf("delete"), () => sendJson("DELETE", route(formOf("delete"))).then(untick).then(() => location.replace(run.runs)));

  addEventListener("click", ({ target }) => {
    if (target.matches("dialog [data-close]")) target.closest("dialog").close();
    if (!target.matches("#acting [data-open]")) return;
    const form = formOf(target.dataset.open);
    form.parentElement.showModal();
    form.dispatchEvent(new Event("opened"));
  });
})();
