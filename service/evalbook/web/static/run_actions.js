// The dialogs that change a run.
(() => {
  const run = document.getElementById("acting").dataset;
  // Without the choices in the address, which may name a metric or rows that have just gone.
  const showRun = () => leave(run.page);

  function pinning(form) {
    let aliases = [];
    let edited = false;
    // The page shows the run's aliases.
    form.parentElement.addEventListener("close", () => edited && showRun());
    const typed = () => form.elements.alias.value.trim().replace(/^@/, "");
    const unpin = ({ alias }) => {
      const button = Object.assign(element("button", `Unpin @${alias}`), { type: "button" });
      button.onclick = () => attempt(form, () => sendJson("DELETE", routeOf(form, alias)).then(() => load(`@${alias} is unpinned.`)));
      return button;
    };
    async function load(status) {
      ({ aliases } = await callApi(routeOf(form)));
      document.getElementById("pins").replaceChildren(...aliases.filter((each) => each.run.id === run.run).map(unpin));
      if (!status) return;
      edited = true;
      tell(form, status);
    }
    let opening;
    form.addEventListener("opened", () => (opening = load().catch((error) => tell(form, "", error.message))));
    form.addEventListener("input", () => {
      const pinned = aliases.find((each) => each.alias === typed());
      tell(form, pinned ? `@${pinned.alias} now pins ${pinned.run.name}@${pinned.run.version}.` : "");
    });
    onSubmit(form, async () => {
      const alias = typed();
      await Promise.all([opening, sendJson("PUT", routeOf(form, alias), { run: run.run })]);
      await load(`@${alias} pins this run.`);
    });
  }

  function postingActuals(form) {
    const chooser = form.querySelector("[type=file]");
    const anyway = form.querySelector("[type=checkbox]");
    const settings = [...form.querySelectorAll("[name]")];
    let file, checked;

    function address() {
      const url = routeOf(form);
      for (const { name, value, dataset } of settings) {
        for (const part of "list" in dataset ? value.split(",") : [value]) if (part.trim()) url.searchParams.append(name, part.trim());
      }
      return url.href;
    }
    // One dry run and one key for each file and settings, so that a Save that is tried again is stored once.
    function check() {
      if (checked?.url === address()) return checked;
      anyway.checked = false;
      const mine = (checked = { url: address(), key: newKey(), post: sendFile(`${address()}&dry_run=true`, file) });
      mine.post.catch(() => (mine.url = null));
      return mine;
    }
    const matches = (post) => post.added + post.changed + post.unchanged > 0;
    const noMatch = () => `No row of ${file.name} matches a run on this dataset. Check its ids, or tick “${anyway.parentElement.textContent}”.`;
    const preview = previewer(form, async () => {
      const post = await check().post;
      const counts = ["added", "changed", "unchanged", "unmatched"].map((name) => `${post[name].toLocaleString("en")} ${name}`);
      return [matches(post) ? `${file.name} would give ${counts.join(", ")}.` : noMatch(), ...(post.notes ?? [])].join(" ");
    });

    form.addEventListener("reset", () => (file = checked = undefined));
    // So that choosing a corrected file again counts as a change. The choice returns if none is made.
    chooser.addEventListener("click", () => (chooser.value = ""));
    chooser.addEventListener("cancel", () => {
      const chosen = new DataTransfer();
      if (file) chosen.items.add(file);
      chooser.files = chosen.files;
    });
    form.addEventListener("change", ({ target }) => {
      if (target === chooser && chooser.files.length) {
        if (file) for (const field of settings) field.value = "";
        [file, checked] = [chooser.files[0], undefined];
      }
      if (file && target !== anyway) preview();
    });
    onSubmit(form, async () => {
      if (!file) throw new Error("Choose a file first.");
      const [sent, { url, key, post }] = [file, check()];
      if (!matches(await post) && !anyway.checked) throw new Error(noMatch());
      await sendFile(url, sent, { "Idempotency-Key": key });
      await showRun();
    });
  }

  function defining(form) {
    const { formula, metric, better, unit } = form.elements;
    let known = [];
    let pause;
    const replaces = document.getElementById("replaces");
    form.addEventListener("reset", () => (replaces.textContent = ""));
    const preview = previewer(form, async () => (formula.value.trim() ? (await sendJson("POST", formula.dataset.preview, { formula: formula.value })).sentence : ""));
    form.addEventListener("opened", () => callApi(routeOf(form)).then((reply) => (known = reply.metrics), (error) => tell(form, "", error.message)));
    formula.addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(preview, 300);
    });
    metric.addEventListener("input", () => {
      const taken = known.find((each) => each.name === metric.value.trim());
      replaces.textContent = taken ? `${taken.name} exists already. Defining it again replaces it for every run, unless it is built in.` : "";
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

  pinning(formOf("pin"));
  defining(formOf("define"));
  if (formOf("actuals")) postingActuals(formOf("actuals"));
  const lastList = () => sessionStorage.getItem(`evalbook-list ${new URL(run.runs, location).searchParams.get("project")}`) ?? run.runs;
  onSubmit(formOf("delete"), () => sendJson("DELETE", routeOf(formOf("delete"))).then(untick).then(() => leave(lastList())));
  onSubmit(formOf("delete-metric"), () => sendJson("DELETE", routeOf(formOf("delete-metric"))).then(showRun));
})();
