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
  const lastList = () => sessionStorage.getItem(`evalbook-list ${new URL(run.runs, location).searchParams.get("project")}`) ?? run.runs;
  onSubmit(formOf("delete"), () => sendJson("DELETE", routeOf(formOf("delete"))).then(untick).then(() => leave(lastList())));
  onSubmit(formOf("delete-metric"), () => sendJson("DELETE", routeOf(formOf("delete-metric"))).then(showRun));
})();
