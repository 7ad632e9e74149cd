// Draws each [data-chart] element from the API route in its data-url, or in a saved report from its data-reply.
const color = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
const whole = (count) => count.toLocaleString("en");
const ROOMY = { boundaryGap: ["5%", "5%"] };
const IN_UNIT = new Set(["actual", "predicted", "error", "residual"]);

function number(value, digits = 5) {
  if (value === null) return "undefined";
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(digits, Math.ceil(Math.log10(size + 1))) });
}

// Enough digits to show how far apart two values are.
function digitsFor(first, second) {
  const spread = Math.max(Math.abs(first), Math.abs(second)) / Math.abs(first - second);
  return Number.isFinite(spread) ? Math.min(15, Math.max(5, Math.ceil(Math.log10(spread)) + 2)) : 5;
}

// Cut in the middle, since long names often differ only at their ends. Else keep the part where they differ.
function shortened(text, most, others = []) {
  const cut = (name) => (name.length > most ? `${name.slice(0, most / 2 - 1)}…${name.slice(-most / 2)}` : name);
  const twin = others.find((other) => other !== text && cut(String(other)) === cut(text));
  if (!twin) return cut(text);
  const from = Math.max(0, text.split("").findIndex((letter, at) => letter !== twin[at]) - most / 2);
  return `…${text.slice(from, from + most - 2)}…`;
}

// A band for each pair of quantiles, from the outermost in: its width, stacked on its unseen lower edge.
function bands(plot, key, name, tint) {
  const lines = Object.entries(plot.quantiles[key] ?? {}).sort(([first], [second]) => first - second);
  return lines.slice(0, lines.length / 2).flatMap(([level, low], index) => {
    const [, high] = lines.at(-1 - index);
    const edge = { name, type: "line", color: tint, stack: key + level, stackStrategy: "all", symbol: "none", silent: true, lineStyle: { width: 0 } };
    return [
      { ...edge, data: plot.x.map((x, at) => [x, low[at]]) },
      { ...edge, data: plot.x.map((x, at) => [x, high[at] - low[at]]), areaStyle: { opacity: 0.16 } },
    ];
  });
}

function valueOn(axis, value, digits) {
  if (axis.kind === "category") return axis.categories[Math.round(value)];
  if (axis.kind === "time") return new Date(value).toISOString().slice(0, 16).replace("T", " ").replace(" 00:00", "");
  return number(value, digits);
}

// A node, not markup, so that names and cell values stay text.
function tip(...lines) {
  const node = document.createElement("div");
  node.append(...lines.filter(Boolean).map((line) => element("div", line)));
  return node;
}

function axis(described, unit, more = {}) {
  const name = described.field + (unit && IN_UNIT.has(described.field) ? ` (${unit})` : "");
  const kinds = {
    number: { type: "value", scale: true, formatter: (value) => number(value, 12) },
    time: { type: "time", splitNumber: 4, formatter: { year: "{yyyy}", month: "{MMM} {yyyy}", day: "{d} {MMM}" } },
    category: { type: "category", data: described.categories, formatter: (name) => shortened(name, 16, described.categories) },
  };
  const { formatter, ...kind } = kinds[described.kind];
  return {
    ...kind,
    name,
    nameLocation: "middle",
    nameGap: 28,
    nameTextStyle: { color: color("muted") },
    axisLabel: { color: color("muted"), hideOverlap: true, formatter },
    axisLine: { onZero: false, lineStyle: { color: color("line") } },
    axisTick: { show: false },
    splitLine: { show: described.kind === "number", lineStyle: { color: color("grid") } },
    ...more,
  };
}

const numbers = (field) => ({ field, kind: "number" });

function guide(data) {
  const lineStyle = { type: "dashed", color: color("muted"), width: 1.2 };
  return { silent: true, symbol: "none", label: { show: false }, lineStyle, data };
}

function points(plot, unit) {
  const most = Math.log(Math.max(2, ...plot.count));
  const size = plot.n <= 50 ? 9 : 5;
  const data = plot.x.map((x, index) => ({
    value: [x, plot.y[index], plot.count[index]],
    itemStyle: { opacity: plot.binned ? 0.45 + (0.55 * Math.log(plot.count[index])) / most : plot.n <= 50 ? 0.95 : 0.5 },
  }));
  const formatter = ({ value: [x, y, count] }) =>
    tip(
      `${plot.x_axis.field}: ${valueOn(plot.x_axis, x, digitsFor(x, y))}`,
      `${plot.y_axis.field}: ${number(y, digitsFor(x, y))}`,
      count > 1 && `and ${whole(count - 1)} more nearby`,
    );
  const symbolSize = ([, , count]) => (plot.binned ? 4 + (3.5 * Math.log(count)) / most : size);
  return {
    xAxis: axis(plot.x_axis, unit, plot.n <= 50 && plot.x_axis.kind !== "category" ? ROOMY : {}),
    yAxis: axis(plot.y_axis, unit, plot.n <= 50 ? ROOMY : {}),
    tooltip: { formatter },
    series: [{ type: "scatter", data, symbolSize, color: color("a") }],
    caption: plot.binned ? `Binned: ${whole(plot.n)} pairs as ${whole(plot.x.length)} points, larger where there are more. Every lone pair is shown.` : "",
  };
}

const CHARTS = {
  parity(plot, { unit }) {
    const option = points(plot, unit);
    const both = [...plot.x, ...plot.y];
    // Being data, the diagonal also gives both axes one range.
    const diagonal = [Math.min(...both), Math.max(...both)].map((end) => [end, end]);
    option.series.push({ type: "line", ...guide(both.length ? diagonal : []), z: 3 });
    option.caption += " On the dashed line, a prediction is exact.";
    return option;
  },

  residuals(plot, { unit }) {
    const option = points(plot, unit);
    option.yAxis.scale = false;
    option.series[0].markLine = guide([{ yAxis: 0 }]);
    option.caption += " Above the line, a prediction is too low.";
    return option;
  },

  histogram(plot, { unit }) {
    const { edges, count } = plot;
    const data = count.map((rows, index) => [(edges[index] + edges[index + 1]) / 2, rows]);
    const tails = [
      plot.below && `${whole(plot.below)} more down to ${number(plot.min, 4)}`,
      plot.above && `${whole(plot.above)} more up to ${number(plot.max, 4)}`,
    ].filter(Boolean);
    const formatter = ({ dataIndex }) => tip(`${number(edges[dataIndex], 4)} to ${number(edges[dataIndex + 1], 4)}`, `${whole(count[dataIndex])} pairs`);
    return {
      xAxis: axis(plot.x_axis, unit, { splitLine: { show: false } }),
      yAxis: axis(numbers("pairs"), null, { scale: false, minInterval: 1 }),
      tooltip: { formatter },
      series: [{ type: "bar", data, barWidth: "92%", color: color("a"), markLine: guide([{ xAxis: 0 }]) }],
      caption: "Predicted − actual." + (tails.length ? ` Off the axis: ${tails.join(", and ")}.` : ""),
    };
  },

  trend(plot, { unit, lines }) {
    const along = (values) => plot.x.map((x, index) => [x, values[index]]);
    const few = plot.x.length <= 20;
    const joined = plot.x_axis.kind !== "category";
    const runs = Object.entries(lines).map(([key, name], index) => ({
      name,
      type: joined ? "line" : "scatter",
      data: along(plot[key]),
      color: color(index ? "b" : "a"),
      symbol: index ? "diamond" : "rect",
      symbolSize: joined ? 6 : 10,
      showSymbol: few,
      lineStyle: { width: few ? 2 : 1.5, type: index ? [7, 3] : "solid" },
      z: 3,
    }));
    const actual = { name: "actual", type: "scatter", data: along(plot.actual), color: color("text"), symbolSize: few ? 10 : 5, z: few ? 4 : 2 };
    const digitsAt = (at) => Math.max(...Object.keys(lines).map((key) => digitsFor(plot.actual[at], plot[key][at])));
    const shades = Object.entries(lines).flatMap(([key, name], index) => bands(plot, key, name, color(index ? "b" : "a")));
    const levels = [...new Set(Object.values(plot.quantiles).flatMap(Object.keys))].sort();
    const formatter = ([{ dataIndex: at }]) =>
      tip(
        `${plot.x_axis.field}: ${valueOn(plot.x_axis, plot.x[at])}`,
        `actual: ${number(plot.actual[at], digitsAt(at))}`,
        ...Object.entries(lines).map(([key, name]) => `${name}: ${number(plot[key][at], digitsAt(at))}`),
        ...Object.entries(plot.quantiles.predicted ?? {}).map(([level, line]) => `quantile ${level}: ${number(line[at], digitsAt(at))}`),
        plot.count[at] > 1 && `means of ${whole(plot.count[at])} pairs, with actuals from ${number(plot.low[at])} to ${number(plot.high[at])}`,
      );
    return {
      xAxis: axis(plot.x_axis, unit, few && joined ? ROOMY : {}),
      yAxis: axis(numbers(unit ?? "value"), null, few ? ROOMY : {}),
      legend: { top: 0, formatter: (name) => shortened(name, 20), textStyle: { color: color("text") } },
      tooltip: { trigger: "axis", formatter },
      series: [actual, ...runs, ...shades],
      caption: [
        plot.binned && `Binned: the means of ${whole(plot.n)} pairs at ${whole(plot.x.length)} points.`,
        shades.length && `Bands lie between the quantiles ${levels.join(", ")}.`,
      ].filter(Boolean).join(" "),
    };
  },

  calibration({ quantiles }) {
    const formatter = ({ value: [level, share] }) => tip(`level ${level}`, `share at or below: ${number(share, 3)}`);
    return {
      xAxis: axis(numbers("quantile level"), null, { min: 0, max: 1 }),
      yAxis: axis(numbers("share of actuals at or below"), null, { min: 0, max: 1 }),
      tooltip: { formatter },
      series: [
        { type: "line", ...guide([[0, 0], [1, 1]]) },
        { type: "line", data: quantiles.map((each) => [each.level, each.hit_rate]), color: color("a"), symbol: "circle", symbolSize: 9 },
      ],
      caption: "A calibrated forecast follows the dashed line.",
    };
  },
};

const replies = {}; // By URL, since the charts of a history share one.

async function draw(holder) {
  const captionNode = holder.nextElementSibling;
  try {
    const saved = holder.dataset.reply;
    const reply = saved ? JSON.parse(saved) : await (replies[holder.dataset.url] ??= callApi(holder.dataset.url));
    if (reply.failure) throw new Error(reply.failure);
    const chart = echarts.init(holder);
    const paint = () => {
      const { caption, tooltip, ...option } = CHARTS[holder.dataset.chart](reply, JSON.parse(holder.dataset.options));
      const box = { confine: true, backgroundColor: color("card"), borderColor: color("line"), textStyle: { color: color("text"), fontSize: 13 } };
      const grid = { left: 4, right: 14, top: option.legend ? 36 : 20, bottom: 4, outerBoundsMode: "same", outerBoundsContain: "all" };
      const textStyle = { fontFamily: getComputedStyle(holder).fontFamily };
      chart.setOption({ animation: false, useUTC: true, textStyle, grid, tooltip: { ...box, ...tooltip }, ...option }, true);
      captionNode.textContent = caption;
    };
    paint();
    addEventListener("themechange", paint);
    new ResizeObserver(() => chart.resize()).observe(holder);
    holder.dataset.drawn = "";
  } catch (error) {
    captionNode.replaceChildren(element("span", error.message, "error"));
  }
}

document.querySelectorAll("[data-chart]:not([data-drawing])").forEach(draw);
