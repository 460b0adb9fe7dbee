// The figures at the top, the model's and the ranks' tables, and the table of functions.

const FUNCTION_ROWS = 15;

/** A table as `Table` in tables.rs. */
function drawTable({ columns, subject, rows }) {
  const hasShares = rows.some((row) => row.share != null);
  const headings = columns.map((column) => element("th", {}, column.replace(/^us\b/, "µs")));
  const row = ({ figures, name, depth, share }) =>
    element("tr", { class: depth ? "part" : null },
      element("td", { class: "name", title: name }, name),
      hasShares && element("td", {}, meter(share ?? 0)),
      figures.map((text) => element("td", {}, text)));
  const head = element("tr", {}, element("th", { class: "name" }, subject), hasShares && element("th"), headings);
  return element("div", { class: "scroll" },
    element("table", {}, element("thead", {}, head), element("tbody", {}, rows.map(row))));
}

const list = (kind, title, texts) =>
  texts.length > 0 &&
  element("div", { class: kind }, element("b", {}, title), element("ul", {}, texts.map((it) => element("li", {}, it))));

function modelTiles(facts) {
  const tile = (title, value, ...details) =>
    element("div", { class: "tile" },
      element("span", {}, title), element("strong", {}, value), element("span", {}, details.filter(Boolean).join(", ")));
  const { slowest_step: slowest, agents_first: first, agents_last: last } = facts;
  return element("div", { class: "tiles" },
    facts.mean_step_s != null && tile("Mean step", duration(facts.mean_step_s),
      facts.median_step_s != null && `median ${duration(facts.median_step_s)}`,
      slowest && `slowest ${duration(slowest.wall_s)}`),
    facts.steps_run != null && tile("Steps", whole(facts.steps_run) + (facts.runs > 1 ? "+" : ""),
      facts.runs > 1 && `in ${whole(facts.runs)} runs`,
      facts.steps_per_s != null && `${figure(facts.steps_per_s)} a second`),
    last != null && tile("Agents", first === last || first == null ? whole(last) : `${whole(first)} → ${whole(last)}`,
      facts.births != null && `${whole(facts.births)} births`,
      facts.deaths != null && `${whole(facts.deaths)} deaths`),
    tile("Garbage collection", percent(facts.gc_s / (facts.profiled_wall_s || 1)),
      facts.longest_gc_s != null && `longest pause ${duration(facts.longest_gc_s)}`));
}

function startOverview() {
  const options = data.models.map((model) => element("option", {}, cut(model.header[0], 120)));
  const choose = (event) => change({ model: data.models[event.target.selectedIndex] });
  const chooser = element("select", { class: "chooser", "aria-label": "Model", change: choose }, options);
  const rest = element("div");
  put(find("#overview"), options.length > 1 && chooser, rest);
  watch(["model"], () => {
    const facts = state.model?.facts;
    const notes = [...data.notices, ...(facts?.notices ?? [])];
    put(rest, facts && [modelTiles(facts), list("hints", "Worth a look", facts.hints)], list("notes", "Notes", notes));
  });
}

/** The operations in the chosen range. Their parts and populations are known only for the whole. */
function operationsInRange() {
  const moments = momentsIn(state.range);
  const [wall, steps] = ["wall_s", "steps"].map((key) => sum(moments.map((it) => it[key])));
  // The steps at the two ends are only partly in the range, which matters unless there are many.
  const perStep = (seconds) => (steps >= 20 ? figure((1e3 * seconds) / steps) : "-");
  const rows = sumsOf(moments, "operations").map(([name, seconds]) => {
    const figures = [percent(seconds / wall), (1e3 * seconds).toFixed(0), perStep(seconds)];
    return { figures, name, depth: 0, share: seconds / wall };
  });
  return { columns: ["share", "total ms", "ms/step"], subject: "operation", rows };
}

function startOperations() {
  watch(["range", "model"], () => {
    const { header, operations, split, points } = state.model;
    const body = find("#operations .body");
    put(find("#operations .head p"), state.range ? `From ${rangeTitle(state.range)}.` : "Shares are of the time in steps and events.");
    if (state.range) {
      const table = operationsInRange();
      return put(body, table.rows.length ? drawTable(table) : nothing("The model did not run in this range."));
    }
    put(body,
      element("div", { class: "columns" }, drawTable(operations), drawTable(split), points.rows.length > 0 && drawTable(points)),
      element("div", { class: "facts" }, header.map((line) => element("div", {}, line))));
  });
}

function startMpi() {
  const { sentences, tables, notes } = data.mpi;
  put(find("#mpi .body"),
    sentences.map((sentence) => element("p", {}, sentence)),
    element("div", { class: "pairs" }, tables.map(([title, table]) => element("div", {}, element("h3", {}, title), drawTable(table)))),
    element("div", { class: "facts" }, notes.map((note) => element("div", {}, note))));
  watch(["range"], () => put(find("#mpi .head p"), state.range && "These tables are for the whole recording."));
}

function startFunctions() {
  const [body, search] = [find("#functions .body"), find("#functions-search")];
  let [order, reversed, limit] = ["self", false, FUNCTION_ROWS];

  const heading = (key, attributes) => {
    const ascending = (key === "name") !== reversed;
    const sort = () => {
      [order, reversed] = [key, order === key && !reversed];
      draw();
      body.querySelector("[aria-sort] button").focus({ preventScroll: true });
    };
    const direction = order === key ? (ascending ? "ascending" : "descending") : null;
    return element("th", { ...attributes, "aria-sort": direction }, button(sort, key, direction && (ascending ? " ↑" : " ↓")));
  };
  const cells = (ticks) => [
    element("td", {}, meter(shareOf(ticks))),
    element("td", {}, percent(shareOf(ticks), 2)),
    element("td", { class: "muted" }, data.rate_hz ? duration(ticks / data.rate_hz) : whole(ticks)),
  ];
  const row = (frame) => {
    const { name, file, text, origin } = frames[frame];
    return element("tr", { class: frame === state.frame ? "chosen" : null, click: () => chooseFrame(frame) },
      element("td", { class: "name", title: text }, swatch(originColour(origin)), button(null, name), " ", muted(file)),
      cells(state.counts.frameOwn[frame]), cells(state.counts.frameTotal[frame]));
  };

  function draw() {
    const { frameOwn: own, frameTotal: total } = state.counts;
    const matches = framesMatching(search.value);
    const found = indices(frames.length).filter((frame) => total[frame] > 0 && matches[frame]);
    // Frames come in the order of their names.
    if (order === "self") found.sort((one, other) => own[other] - own[one] || total[other] - total[one]);
    if (order === "total") found.sort((one, other) => total[other] - total[one] || own[other] - own[one]);
    if (reversed) found.reverse();
    if (found.length === 0) return put(body, nothing(search.value ? "No function matches." : "There are no samples here."));
    const head = element("tr", {},
      heading("name", { class: "name" }), ["self", "total"].map((key) => [heading(key, { colspan: 2 }), element("th")]));
    const table = element("table", {}, element("thead", {}, head), element("tbody", {}, found.slice(0, limit).map(row)));
    const scrolled = body.firstChild?.scrollTop ?? 0;
    const showMore = () => {
      limit = Math.min(4 * limit, limit + 1000);
      draw();
    };
    put(body, element("div", { class: "scroll" }, table), moreButton(found.length - limit, showMore));
    body.firstChild.scrollTop = scrolled;
  }

  search.addEventListener("input", draw);
  watch(["range", "frame"], draw);
}

