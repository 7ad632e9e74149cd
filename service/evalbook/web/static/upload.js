// The server reads the file, first to show what it would take from it and then to store it.
const form = document.getElementById("upload");
const [chooser, problem, details, found, uneven, save, everyModel] = ["file", "problem", "details", "found", "uneven", "save", "every-model"].map((id) => document.getElementById(id));
const each = (selector) => [...form.querySelectorAll(selector)];
// Not form.dataset, which the input called "dataset" shadows.
const routes = Object.fromEntries(["preview", "save", "runs", "sheets"].map((name) => [name, form.getAttribute(`data-${name}`)]));
const fields = form.elements;
// What the user chose, apart from what the server guessed, so that no failed preview can reset it.
const roles = new Map();
let models = [];
let suggested = [];
let quantiles = {};
let allColumns = [];
let file, key, nameIsTyped;
let latest = 0;

function address(base, model, withLabels) {
  const url = new URL(base, location.href);
  for (const [role, column] of roles) {
    if (column || !["actual", "predicted"].includes(role)) url.searchParams.append(role, column);
  }
  for (const input of each("[data-list]")) {
    for (const part of input.value.split(",")) if (part.trim()) url.searchParams.append(input.name, part.trim());
  }
  for (const input of each(withLabels ? "[data-reading], [data-label]" : "[data-reading]")) {
    if (input.value) url.searchParams.set(input.name, input.value);
  }
  if (model) {
    url.searchParams.set("predicted", model);
    if (!fields.quantile.value.trim()) {
      for (const [level, column] of quantilesOf(model)) url.searchParams.append("quantile", `${level}:${column}`);
    }
    for (const other of models.filter((name) => name !== model)) {
      for (const column of [other, ...quantilesOf(other).map(([, column]) => column)]) url.searchParams.append("ignore", column);
    }
    if (withLabels && models.length > 1) url.searchParams.set("name", fields.name.value ? `${fields.name.value}-${model}` : model);
  }
  return url;
}

function quantilesOf(model) {
  const entries = Object.hasOwn(quantiles, model) ? Object.entries(quantiles[model]) : [];
  const leftOut = fields.ignore.value.split(",").map((name) => name.trim());
  return entries.filter(([, column]) => !leftOut.includes(column) && !models.includes(column));
}

// One entry for each run to save. Null stands for the column that "Predicted" names.
const runsToSave = () => (models.length ? models : [null]);

function report(message) {
  problem.textContent = message ? inPageWords(message, form) : "";
  problem.hidden = !message;
  if (/`(missing|separator|decimal|dates|quoting|totals|encoding|repeats|quantile|ignore)/.test(message)) document.getElementById("reading").open = true;
}

function showRoles({ names, columns }) {
  for (const select of each("[data-role]")) {
    const taken = roles.get(select.name) || [columns[select.name]].flat()[0];
    const shown = select.name === "id" && roles.has("id") ? roles.get("id") : taken;
    select.replaceChildren(new Option("none", ""), ...names.map((name) => new Option(name, name, false, name === shown)));
  }
  const focused = document.activeElement.closest("#models") && document.activeElement.value;
  const tick = (name) => {
    const label = element("label", name);
    label.prepend(Object.assign(document.createElement("input"), { type: "checkbox", value: name, checked: models.includes(name) }));
    return label;
  };
  document.getElementById("models").replaceChildren(...names.filter((name) => name !== fields.actual.value || models.includes(name)).map(tick));
  each("#models input").find((box) => box.value === focused)?.focus();
}

function showRows(preview) {
  const row = (cells) => {
    const node = document.createElement("tr");
    node.append(...cells);
    return node;
  };
  const names = preview.names.filter((name) => preview.rows.some((cells) => Object.hasOwn(cells, name)));
  const heading = (name) => {
    const cell = element("th", `${name} `);
    cell.append(...each("[data-role]").filter((select) => select.value === name).map((select) => element("span", select.name, "badge good")));
    return cell;
  };
  const table = document.getElementById("preview");
  table.tHead.replaceChildren(row(names.map(heading)));
  table.tBodies[0].replaceChildren(...preview.rows.map((cells) => row(names.map((name) => element("td", cells[name] ?? "", "clip")))));
  const rows = preview.n + preview.pending;
  const dropped = preview.dropped ? `, and ${preview.dropped.toLocaleString("en")} to drop` : "";
  const header = preview.file?.header ? `, under the header on line ${preview.file.header}` : "";
  const sheet = preview.file?.sheet ? ` of the sheet “${preview.file.sheet}”` : "";
  const first = models.length > 1 ? [`This is the first of ${models.length} runs.`] : [];
  found.textContent = names.length ? [`${rows?.toLocaleString("en")} ${rows === 1 ? "row" : "rows"}${dropped}${header}${sheet}.`, ...first, ...preview.notes.map((note) => inPageWords(note, form))].join(" ") : "";
  fields.header.placeholder = preview.file?.header ? `automatic: ${preview.file.header}` : "automatic, or none";
  if (!fields.sheet.value) fields.sheet.options[0].text = preview.file?.sheet ? `automatic: ${preview.file.sheet}` : "automatic";
}

const listed = (items) => new Intl.ListFormat("en-GB").format(items);

// Each model drops its own blank rows, which can leave the runs on different test sets.
function warnOfOtherRows(previews) {
  const sets = new Set(previews.map((one) => one.fingerprint));
  uneven.hidden = sets.size < 2 || previews.some((one) => one.problem);
  if (uneven.hidden) return;
  const losses = listed(previews.map((one, index) => `${models[index]} loses ${one.dropped.toLocaleString("en")}`));
  const outcome = previews[0].columns.id
    ? "The runs can be compared and ranked only on the rows that they share."
    : "Without ids, the runs cannot be compared. Choose a column under “Id”, or fill in the blanks.";
  uneven.textContent = `The models have blanks in different rows: ${losses}. ${outcome}`;
  save.textContent += " anyway";
}

function showNaming() {
  const several = models.length > 1;
  if (!nameIsTyped) fields.name.value = several ? "" : file.name.replace(/(\.\w+)?(\.gz)?$/i, "");
  fields.name.required = !several;
  fields.predicted.disabled = models.length > 0;
  document.getElementById("naming").textContent = several ? "Prefix for the names" : "Name";
  save.textContent = several ? `Save ${models.length} runs` : "Save the run";
  everyModel.textContent = `Make a run of each of ${suggested.length > 4 ? `the ${suggested.length} prediction columns` : listed(suggested)}`;
  everyModel.parentElement.hidden = suggested.length < 2 || models.length > 0;
}

// Another file, sheet or header may lack a column that was chosen. Says whether it did.
function forgetAbsent(names) {
  const before = roles.size + models.length;
  for (const [role, column] of roles) if (column && !names.includes(column)) roles.delete(role);
  models = models.filter((name) => names.includes(name));
  return roles.size + models.length < before;
}

async function refresh() {
  const mine = ++latest;
  save.disabled = true;
  found.textContent = "Reading…";
  const unread = (error) => ({ names: [], rows: [], problem: error.message });
  const previews = [];
  // Every column is checked before any is saved.
  for (const model of runsToSave()) {
    previews.push(await sendFile(address(routes.preview, model, false), file).catch(unread));
    if (mine !== latest) return;
  }
  const [preview] = previews;
  if (preview.names.length) {
    if (forgetAbsent(preview.names)) return refresh();
    const hadQuantiles = JSON.stringify(quantiles);
    ({ predictions: suggested, names: allColumns, quantiles } = preview);
    if (models.length && JSON.stringify(quantiles) !== hadQuantiles) return refresh();
    showRoles(preview);
  }
  showRows(preview);
  showNaming();
  warnOfOtherRows(previews);
  const shared = models.length > 1 && fields.quantile.value.trim() && "Quantiles belong to one model. Tick one column, or clear the quantiles.";
  const fault = shared || previews.find((one) => one.problem)?.problem;
  report(fault);
  save.disabled = Boolean(fault);
}

// A name does not show that a file is the same, so what decides how cells are read never carries over:
// a decimal comma would make 1.250 a thousand times larger. The columns of a mended file are kept.
function forgetOptions(sameName) {
  for (const input of each(sameName ? "#reading [data-reading]" : "[data-reading], [data-list]")) input.value = "";
  if (sameName) return;
  roles.clear();
  [models, suggested] = [[], []];
}

async function take(chosen) {
  if (!chosen) return;
  if (file) forgetOptions(chosen.name === file.name);
  uneven.hidden = true;
  file = chosen;
  key = undefined;
  latest++;
  save.disabled = true;
  // A browser reports no change when the same file is chosen again.
  chooser.value = "";
  document.getElementById("chosen").textContent = `${file.name}: choose it again, or another`;
  const isZip = (await chosen.slice(0, 2).text().catch(() => "")) === "PK";
  const { sheets = [] } = isZip ? await sendFile(routes.sheets, chosen).catch(() => ({})) : {};
  if (file !== chosen) return;
  const sheet = fields.sheet.value;
  fields.sheet.replaceChildren(new Option("automatic", ""), ...sheets.map((name) => new Option(name, name, false, name === sheet)));
  fields.sheet.parentElement.hidden = !sheets.length;
  showNaming();
  details.hidden = false;
  refresh();
}

form.addEventListener("change", ({ target }) => {
  key = undefined;
  if (target === chooser) return take(chooser.files[0]);
  if (target.matches("[data-role]")) roles.set(target.name, target.value);
  // Further ids add to the one that is shown.
  if (target.matches("input[name=id]")) roles.set("id", form.querySelector("select[name=id]").value);
  if (target.closest("#models")) models = each("#models :checked").map((box) => box.value);
  if (!target.matches("[data-label]")) refresh();
});
fields.name.addEventListener("input", () => (nameIsTyped = true));
everyModel.addEventListener("click", () => {
  key = undefined;
  models = suggested;
  // With the ids of a backtest, a forecasting table's runs can be compared whatever rows they lose.
  const untouched = !["id", "group", "time"].some((role) => roles.has(role));
  if (untouched && fields.group.value && fields.time.value && !form.querySelector("select[name=id]").value) {
    const windows = allColumns.filter((name) => /^(cutoff|fold)$/i.test(name));
    roles.set("id", fields.group.value);
    form.querySelector("input[name=id]").value = [fields.time.value, ...windows].join(", ");
  }
  document.getElementById("several").open = true;
  refresh();
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer.files[0]);
});
// Back may bring the page as it was left, in the middle of saving.
addEventListener("pageshow", () => file && refresh());

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  save.disabled = true;
  // Saving again after a lost reply must not store a run twice.
  key ??= newKey();
  const requests = runsToSave().map((model, index) => [address(routes.save, model, true), file, { "Idempotency-Key": `${key}-${index}` }]);
  const saved = [];
  try {
    for (const request of requests) saved.push(await sendFile(...request));
    const project = new URLSearchParams({ project: saved[0].project });
    location.assign(saved.length > 1 ? `${routes.runs}?${project}` : `${routes.runs}/${saved[0].id}`);
  } catch (error) {
    report(saved.length ? `Saved so far: ${saved.map((run) => run.name).join(", ")}. ${error.message}` : error.message);
    problem.scrollIntoView({ block: "nearest" });
    save.disabled = false;
  }
});
