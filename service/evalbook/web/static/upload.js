// The server reads the file, first to show what it would take from it and then to store it.
const form = document.getElementById("upload");
const [chooser, problem, details, found, save] = ["file", "problem", "details", "found", "save"].map((id) => document.getElementById(id));
const each = (selector) => [...form.querySelectorAll(selector)];
// Not form.dataset, which the input called "dataset" shadows.
const routes = Object.fromEntries(["preview", "save", "runs"].map((name) => [name, form.getAttribute(`data-${name}`)]));
let file, key;
let latest = 0;

function address(base, withLabels) {
  const url = new URL(base, location.href);
  for (const select of each("[data-role]")) {
    if (select.options.length && (select.value || !["actual", "predicted"].includes(select.name))) url.searchParams.append(select.name, select.value);
  }
  for (const input of each("[data-list]")) {
    for (const part of input.value.split(",")) if (part.trim()) url.searchParams.append(input.name, part.trim());
  }
  for (const input of each(withLabels ? "[data-reading], [data-label]" : "[data-reading]")) {
    if (input.value) url.searchParams.set(input.name, input.value);
  }
  return url;
}

function post(url, headers = {}) {
  return callApi(url, { method: "POST", body: file, headers: { "Content-Type": "application/octet-stream", ...csrfHeaders(), ...headers } });
}

function report(message) {
  problem.textContent = message ?? "";
  problem.hidden = !message;
  if (/option `(missing|separator|decimal|dates|quoting|totals|encoding|sheet|header|repeats)/.test(message)) document.getElementById("reading").open = true;
}

function show(preview) {
  const roles = each("[data-role]");
  for (const select of roles) {
    const taken = select.options.length && select.name === "id" ? select.value : [preview.columns[select.name]].flat()[0];
    select.replaceChildren(new Option("none", ""), ...preview.names.map((name) => new Option(name, name, false, name === taken)));
  }
  const row = (cells) => {
    const node = document.createElement("tr");
    node.append(...cells);
    return node;
  };
  const heading = (name) => {
    const cell = element("th", `${name} `);
    cell.append(...roles.filter((select) => select.value === name).map((select) => element("span", select.name, "badge good")));
    return cell;
  };
  const table = document.getElementById("preview");
  table.tHead.replaceChildren(row(preview.names.map(heading)));
  table.tBodies[0].replaceChildren(...preview.rows.map((cells) => row(preview.names.map((name) => element("td", cells[name] ?? "", "clip")))));
  const dropped = preview.dropped ? `, and ${preview.dropped.toLocaleString("en")} to drop` : "";
  const header = preview.file?.header ? `, under the header on line ${preview.file.header}` : "";
  const sheet = preview.file?.sheet ? ` of the sheet “${preview.file.sheet}”` : "";
  found.textContent = preview.names.length ? [`${preview.n.toLocaleString("en")} rows${dropped}${header}${sheet}.`, ...preview.notes].join(" ") : "";
}

async function refresh() {
  const mine = ++latest;
  save.disabled = true;
  found.textContent = "Reading…";
  const unread = (error) => ({ names: [], rows: [], columns: {}, problem: error.message });
  const preview = await post(address(routes.preview, false)).catch(unread);
  if (mine !== latest) return;
  show(preview);
  if (!preview.names.length) forgetRoles();
  report(preview.problem);
  save.disabled = Boolean(preview.problem);
}

function forgetRoles() {
  for (const select of each("[data-role]")) select.replaceChildren();
}

function take(chosen) {
  if (!chosen) return;
  file = chosen;
  for (const input of each("[data-reading], [data-list]")) input.value = "";
  forgetRoles();
  form.elements.name.value = file.name.replace(/(\.\w+)?(\.gz)?$/i, "");
  details.hidden = false;
  refresh();
}

form.addEventListener("change", ({ target }) => {
  key = undefined;
  if (target === chooser) return take(chooser.files[0]);
  if (target.matches("[name=separator], [name=sheet], [name=encoding], [name=header]")) forgetRoles();
  if (!target.matches("[data-label]")) refresh();
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  chooser.files = event.dataTransfer.files;
  chooser.dispatchEvent(new Event("change", { bubbles: true }));
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  save.disabled = true;
  // Saving again after a lost reply must not store the run twice.
  key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  try {
    const run = await post(address(routes.save, true), { "Idempotency-Key": key });
    location.assign(`${routes.runs}/${run.id}`);
  } catch (error) {
    report(error.message);
    problem.scrollIntoView({ block: "nearest" });
    save.disabled = false;
  }
});
