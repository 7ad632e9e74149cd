// Draws each [data-drawing]: lines whose points have intervals and are links. The page holds their data.
const tint = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
const SHAPES = ["circle", "rect", "diamond", "roundRect"];
const DATES = { year: "{yyyy}", month: "{MMM} {yyyy}", day: "{d} {MMM}" };

function tick(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return Number(value.toPrecision(6)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: 12 });
}

function lineAxis({ name, kind, values, ticks }, more = {}, width = Infinity) {
  const type = { whole: "value", number: "value" }[kind] ?? kind;
  const marks = ticks && { customValues: ticks.map(([at]) => at), formatter: (at) => new Map(ticks).get(at) ?? "" };
  // A category cannot be told from its neighbours' labels, so crowded ones are slanted and not left out.
  const crowded = kind === "category" && values.some((value) => 7 * value.length * values.length > width);
  const slanted = crowded && { interval: 0, rotate: 40, width: 120, overflow: "break" };
  return {
    type,
    name,
    scale: true,
    splitNumber: 4,
    minInterval: kind === "whole" ? 1 : undefined,
    boundaryGap: kind === "time" ? ["4%", "4%"] : undefined,
    nameLocation: "middle",
    nameGap: 28,
    nameTextStyle: { color: tint("muted") },
    axisLabel: { color: tint("muted"), hideOverlap: true, formatter: { time: DATES, value: tick, log: tick }[type], ...marks, ...slanted },
    axisLine: { onZero: false, lineStyle: { color: tint("line") } },
    axisTick: { show: false },
    splitLine: { show: false },
    ...(kind === "category" && { boundaryGap: true, data: values }),
    ...more,
  };
}

// One very wide interval would flatten every line, so the axis reaches only so far past the values.
function axisLimits(points) {
  const values = points.map((point) => point.y).filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = Math.max(high - low, Math.abs(high) / 2);
  const ends = points.flatMap((point) => point.interval ?? []);
  const limit = (end) => (room && ends.some((each) => (end < low ? each < end : each > end)) ? Number(end.toPrecision(2)) : undefined);
  return { min: limit(low - room), max: limit(high + room) };
}

function lineSeries({ name, points, shaded, marks }, index, kind, alone, shades) {
  const color = [tint("a"), tint("b"), "#009e73", "#cc79a7", "#8c6bb1", "#b8a400", "#a9714b", tint("text")][index];
  const place = (x) => (kind === "time" ? Date.parse(x) : x);
  const data = points.flatMap((point) => [
    // Values on different test sets say nothing about each other, so no line joins them.
    ...(point.apart ? [{ value: [place(point.x), null] }] : []),
    {
      value: [place(point.x), point.y],
      point,
      ...(point.hollow && { symbol: "circle", itemStyle: { color: tint("card"), borderColor: color, borderWidth: 2 } }),
      ...(point.bad && { symbol: "triangle", symbolSize: points.length > 80 ? 7 : 14, itemStyle: { color: tint("bad") } }),
    },
  ]);
  const line = { name, type: "line", data, color, symbol: SHAPES[index % SHAPES.length], symbolSize: points.length > 80 ? 5 : 9, showAllSymbol: true, z: 3 };
  line.lineStyle = { width: kind === "category" ? 0 : points.length > 80 ? 1.2 : 2 };
  if (shaded) {
    // Half a step on either side, so that a single point is shaded too.
    const half = (place(points.at(-1).x) - place(points[0].x)) / (2 * Math.max(1, points.length - 1));
    const ends = [{ xAxis: place(shaded[0]) - half }, { xAxis: place(shaded[1]) + half }];
    line.markArea = { silent: true, itemStyle: { color: alone ? tint("bad") : color, opacity: 0.12 / shades }, data: [ends] };
  }
  if (marks) {
    const dashed = { color: tint("muted"), type: "dashed" };
    line.markLine = { silent: true, symbol: "none", label: { show: false }, lineStyle: dashed, data: marks.map((x) => ({ xAxis: place(x) })) };
  }
  const bars = points.flatMap(({ x, interval }) => (interval ? [...interval, null].map((end) => [place(x), end]) : []));
  return [line, { name, type: "line", data: bars, color, symbol: "none", silent: true, lineStyle: { width: 2, opacity: 0.4 } }];
}

// A node, not markup, so that names stay text.
function pointTip({ seriesName, data }) {
  const node = element("div", "");
  node.append(...[seriesName, ...(data.point?.tip ?? [])].filter(Boolean).map((line) => element("div", line)));
  return node;
}

function drawLines(holder) {
  const { x, y, lines } = JSON.parse(holder.dataset.drawing);
  const chart = echarts.init(holder);
  const alone = lines.length === 1;
  const paint = () => {
    const text = { color: tint("text") };
    const option = {
      animation: false,
      useUTC: true,
      textStyle: { fontFamily: getComputedStyle(holder).fontFamily },
      grid: { left: 4, right: 14, top: alone ? 20 : 40, bottom: 4, outerBoundsMode: "same", outerBoundsContain: "all" },
      legend: { show: !alone, top: 0, type: "scroll", textStyle: text, pageTextStyle: text, pageIconColor: tint("text"), pageIconInactiveColor: tint("line") },
      tooltip: { confine: true, backgroundColor: tint("card"), borderColor: tint("line"), textStyle: { ...text, fontSize: 13 }, formatter: pointTip },
      xAxis: lineAxis(x, {}, holder.clientWidth - 60),
      yAxis: lineAxis({ name: y, kind: "number" }, { splitLine: { lineStyle: { color: tint("grid") } }, ...axisLimits(lines.flatMap((line) => line.points)) }),
      series: lines.flatMap((line, index) => lineSeries(line, index, x.kind, alone, lines.filter((each) => each.shaded).length)),
    };
    chart.setOption(option, true);
  };
  paint();
  chart.on("click", ({ data }) => data?.point?.href && location.assign(data.point.href));
  addEventListener("themechange", paint);
  new ResizeObserver(() => chart.resize()).observe(holder);
  holder.dataset.drawn = "";
}

document.querySelectorAll("[data-drawing]").forEach(drawLines);
