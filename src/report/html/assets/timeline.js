// The timeline: lanes over one time axis, across which a range is dragged.

const SERIES = 6;
const LANE_MARGIN = 62;
const SHARES = { most: 1, spell: (share) => percent(share, 0) };
const seriesColour = (index) => `var(--series-${index})`;

/** A time in microseconds since the Unix epoch: into the recording, or by the clock where that is long. */
function moment(unixUs) {
  const { cells, width_us: width } = data.axis;
  const span = (cells.at(-1) + width - cells[0]) / 1e6;
  const seconds = Math.max(0, unixUs - data.start_unix_us) / 1e6;
  if (span < 1800) return `${seconds.toFixed(width < 1e5 ? 2 : width < 1e6 ? 1 : 0)} s`;
  const day = span > 43200 ? { month: "short", day: "numeric" } : {};
  const timeOfDay = { hour: "2-digit", minute: "2-digit", second: width < 6e7 ? "2-digit" : undefined, hourCycle: "h23" };
  return new Date(unixUs / 1000).toLocaleString("en-US", { ...day, ...timeOfDay });
}

/** The first and the last step in some periods. Several runs have no one count of steps. */
function stepsOf(moments) {
  const known = moments.filter((it) => it.first_step != null);
  return known.length && state.model.facts.runs === 1 ? [known[0].first_step, known.at(-1).last_step] : null;
}

function rangeTitle(range) {
  const { cells, width_us: width } = data.axis;
  const steps = stepsOf(momentsIn(range));
  const inSteps = steps && (steps[0] === steps[1] ? `step ${steps[0]}` : `steps ${steps[0]} to ${steps[1]}`);
  return `${moment(cells[range[0]])} to ${moment(cells[range[1]] + width)}${steps ? `, ${inSteps}` : ""}`;
}

/** A large class that never changes, such as a grid's patches, would flatten the rest. The legend gives its size. */
function withoutSteadyGiants(classes) {
  const peak = ({ values }) => Math.max(...values);
  const isSteady = (it) => it.values.every((value) => value == null || value >= 0.95 * peak(it));
  const varying = Math.max(0, ...classes.filter((it) => !isSteady(it)).map(peak));
  const isGiant = (it) => varying > 0 && peak(it) > 2 * varying;
  const inWords = (it) => ({ name: `${cut(it.name, 40)} stays near ${whole(peak(it))}`, values: [] });
  return [...classes.filter((it) => !isGiant(it)), ...classes.filter(isGiant).map(inWords)];
}

/** Each lane has series with a value, or null, for each cell. */
function modelLanes() {
  const [byCell, { facts }] = [momentsByCell(), state.model];
  // The mean in each cell of `value`, weighted by one of the moments' figures.
  const mean = (value, weight) =>
    byCell.map((moments) => {
      const known = moments.filter((it) => value(it) != null && it[weight] > 0);
      return known.length ? sum(known.map((it) => value(it) * it[weight])) / sum(known.map((it) => it[weight])) : null;
    });
  const entry = (table, name) => (Object.hasOwn(table, name) ? table[name] : null);
  const leading = (table, value, weight) =>
    sumsOf(facts.timeline, table)
      .slice(0, SERIES)
      .map(([name], index) => ({ name, colour: seriesColour(index), values: mean((it) => value(it, name), weight) }));
  const single = (values) => [{ colour: "var(--accent)", values }];

  const operations = leading("operations", (it, name) => entry(it.operations, name) / it.wall_s, "wall_s");
  // One operation inside another counts for both, and such shares cannot be stacked.
  const stacked = sum(sumsOf(facts.timeline, "operations").map((it) => it[1])) <= 1.02 * facts.profiled_wall_s;
  const classes = leading("classes", (it, name) => entry(it.classes, name), "steps");
  const agents = classes.length > 1 ? withoutSteadyGiants(classes) : single(mean((it) => it.agents, "steps"));
  const gc = facts.gc_s >= 0.01 * facts.profiled_wall_s ? mean((it) => it.gc_s / it.wall_s, "wall_s") : [];
  const megabytes = mean((it) => it.resident_bytes && it.resident_bytes / 1e6, "duration_s");
  return [
    { title: "Operations", height: 76, ...SHARES, stacked, empty: "outside steps", series: operations },
    { title: "Step time", height: 52, spell: duration, series: single(mean((it) => it.mean_step_s, "steps")) },
    { title: "Agents", height: 52, spell: whole, series: agents },
    { title: "GC", height: 28, spell: SHARES.spell, series: single(gc) },
    { title: "Memory", height: 28, spell: (it) => `${whole(it)} MB`, series: single(megabytes) },
  ].filter((lane) => lane.series.some(({ values }) => values.some((value) => value != null)));
}

/** Without a model: the functions with the most time of their own. An MPI call stands for all that it calls. */
function functionLanes() {
  const [owner, frameOwn] = [tree.frame.slice(), new Float64Array(frames.length)];
  const isMpiCall = (frame) => frames[frame].origin === "label" && frames[frame].name.startsWith("[mpi]");
  eachOutermost(isMpiCall, (node) => owner.fill(tree.frame[node], node, tree.end[node]));
  tree.own.forEach((ticks, node) => (frameOwn[owner[node]] += ticks));
  const hottest = indices(frames.length).filter((frame) => frameOwn[frame] > 0);
  hottest.sort((one, other) => frameOwn[other] - frameOwn[one]).splice(SERIES);
  const shares = data.axis.slices.map((_, slice) => {
    const ticks = new Array(SERIES + 1).fill(0);
    eachStack(slice, (node, _line, some) => (ticks[hottest.indexOf(owner[node]) + 1] += some));
    return ticks.slice(1).map((some) => (sum(ticks) ? some / sum(ticks) : null));
  });
  const series = hottest.map((frame, index) => {
    const values = data.axis.slice_of.map((slice) => shares[slice][index]);
    return { name: frames[frame].text, colour: seriesColour(index), values };
  });
  return [{ title: "Self time", height: 110, ...SHARES, stacked: true, empty: "no samples", series }];
}

/** Whether time was cut out of the axis before this cell. */
const followsCut = (cell) => cell > 0 && data.axis.cells[cell] - data.axis.cells[cell - 1] > data.axis.width_us;

function drawLane({ title, height, stacked, empty, most, spell, series }, width, xOf) {
  const cells = indices(data.axis.cells.length);
  const top = most ?? (Math.max(...series.flatMap(({ values }) => values)) || 1);
  const yOf = (value) => (height * (1 - Math.min(value / top, 1))).toFixed(1);
  const rule = (y) => shape("path", { class: "rule", d: `M${LANE_MARGIN} ${y}H${width}` });
  const label = (y, text) => shape("text", { x: LANE_MARGIN - 8, y, "text-anchor": "end" }, text);
  const reached = cells.map(() => 0);
  const bars = ({ values, colour }) => {
    const bar = (value, cell) =>
      `M${xOf(cell)} ${yOf(reached[cell])}V${yOf((reached[cell] += value))}H${xOf(cell + 1)}V${yOf(reached[cell] - value)}z`;
    const d = values.map((value, cell) => (value ? bar(value, cell) : "")).join("");
    return shape("path", { d, style: `fill: ${colour}`, "shape-rendering": "crispEdges" });
  };
  const line = ({ values, colour }) => {
    const known = cells.filter((cell) => values[cell] != null);
    const starts = (at) => at === 0 || cells.slice(known[at - 1] + 1, known[at] + 1).some(followsCut);
    const d = known.map((cell, at) => `${starts(at) ? "M" : "L"}${xOf(cell + 0.5)} ${yOf(values[cell])}h0`).join("");
    return shape("path", { class: "line", d, style: `stroke: ${colour}` });
  };
  const isEmpty = (cell) => series[0].values[cell] == null;
  const restOf = (cell) => (isEmpty(cell) ? 0 : Math.max(0, 1 - sum(series.map(({ values }) => values[cell]))));
  const rest = { name: "other", colour: "var(--rest)", values: cells.map(restOf) };
  const outside = { name: empty, colour: "var(--rule)", values: cells.map(isEmpty).map(Number) };
  const shown = [...series, ...[rest, outside].filter(({ values }) => stacked && values.some((value) => value > 0.005))];
  const keys = shown.map(({ name, colour }) => name != null && element("span", {}, colour && swatch(colour), cut(name, 80)));
  const cuts = cells.filter(followsCut).map((cell) => shape("path", { class: "cut", d: `M${xOf(cell)} 0v${height}` }));
  return [
    element("div", { class: "legend", style: `margin-left: ${LANE_MARGIN}px` }, element("b", {}, title), keys),
    shape("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
      rule(0.5), rule(height), label(8, spell(top)), label(height, "0"), shown.map(stacked ? bars : line), cuts),
  ];
}

function drawScale(width, xOf) {
  const byCell = momentsByCell();
  const every = Math.ceil(110 / (xOf(1) - xOf(0)));
  const marked = indices(byCell.length).filter((cell) => cell % every === 0 && xOf(cell) < width - 70);
  const hasSteps = byCell.some((moments) => stepsOf(moments));
  const height = hasSteps ? 24 : 10;
  const marks = marked.map((cell) => {
    const steps = stepsOf(byCell[cell]);
    return [
      shape("path", { class: "rule", d: `M${xOf(cell)} -8v${height + 8}` }),
      shape("text", { x: xOf(cell) + 4, y: 7 }, moment(data.axis.cells[cell])),
      steps && shape("text", { x: xOf(cell) + 4, y: 21 }, `step ${steps[0]}`),
    ];
  });
  return shape("svg", { width, height, viewBox: `0 0 ${width} ${height}`, style: "margin-bottom: 0" }, marks);
}

function startTimeline() {
  const [box, { cells, slice_of: sliceOf }] = [find("#lanes"), data.axis];
  const [band, pointer] = ["range", "pointer"].map((name) => element("div", { class: name, hidden: "" }));
  let lanes, width, dragged;
  const xOf = (cell) => LANE_MARGIN + (cell * (width - LANE_MARGIN)) / cells.length;
  const cellAt = (event) => {
    const x = event.clientX - box.getBoundingClientRect().left - LANE_MARGIN;
    return clamp(Math.floor(x / (xOf(1) - xOf(0))), 0, cells.length - 1);
  };
  // Stacks are known by slice, so a range is whole slices.
  const between = (one, other) => [
    sliceOf.indexOf(sliceOf[Math.min(one, other)]),
    sliceOf.lastIndexOf(sliceOf[Math.max(one, other)]),
  ];
  const showRange = (range) => {
    band.hidden = !range;
    if (range) Object.assign(band.style, { left: `${xOf(range[0])}px`, width: `${xOf(range[1] + 1) - xOf(range[0])}px` });
  };

  watch(["model"], () => (lanes = state.model ? modelLanes() : functionLanes()));
  watch(["model", "size"], () => {
    width = Math.max(box.clientWidth, 2 * LANE_MARGIN);
    put(box, lanes.map((lane) => drawLane(lane, width, xOf)), drawScale(width, xOf), band, pointer);
  });
  watch(["range", "size"], () => showRange(state.range));

  box.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    dragged = { cell: cellAt(event), x: event.clientX };
    box.setPointerCapture(event.pointerId);
  });
  box.addEventListener("pointermove", (event) => {
    const cell = cellAt(event);
    pointer.hidden = Boolean(dragged);
    pointer.style.left = `${xOf(cell + 0.5)}px`;
    if (dragged) {
      showRange(between(dragged.cell, cell));
      return showTip(event, rangeTitle(between(dragged.cell, cell)));
    }
    const readings = lanes.flatMap(({ title, spell, series }) =>
      series.map(({ name, colour, values }) => values[cell] != null && [
        name == null ? title : [swatch(colour), cut(name, 70)], " ", element("b", {}, spell(values[cell])),
      ]));
    showTip(event, muted(rangeTitle([cell, cell])), ...readings);
  });
  box.addEventListener("pointerup", (event) => {
    const from = dragged;
    dragged = null;
    if (from) change({ range: Math.abs(event.clientX - from.x) < 4 ? null : between(from.cell, cellAt(event)) });
  });
  box.addEventListener("pointerleave", () => {
    [dragged, pointer.hidden] = [null, true];
    showRange(state.range);
    hideTip();
  });
  box.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    const [first, last] = state.range ?? [-1, -1];
    const next = clamp(by < 0 ? first - 1 : last + 1, 0, cells.length - 1);
    change({ range: between(event.shiftKey && state.range ? (by < 0 ? last : first) : next, next) });
  });
}

