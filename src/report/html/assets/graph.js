// The call graph: one box a function, callers above callees, laid out in layers.

const GRAPH = { boxes: 22, calls: 44, least: 0.005, height: 38, widest: 230, layer: 70, gap: 18 };

/** The counts of the stacks that have the chosen function. */
function countsThroughChosen() {
  if (state.frame == null) return state.counts;
  const own = new Float64Array(tree.size);
  const keep = (node) => own.set(state.counts.own.subarray(node, tree.end[node]), node);
  eachOutermost((frame) => frame === state.frame, keep);
  return count(own);
}

/** The functions worth a box: those that take time themselves, the user's and the labels, before mere go-betweens. */
function pickBoxes({ frameOwn, frameTotal, ticks }) {
  const neighbours = new Set();
  for (let node = 1; state.frame != null && node < tree.size; node++) {
    const [caller, callee] = [tree.frame[tree.parent[node]], tree.frame[node]];
    if (tree.parent[node] && (caller === state.frame || callee === state.frame)) neighbours.add(caller).add(callee);
  }
  const matters = (frame) => neighbours.has(frame) || ["user", "label"].includes(frames[frame].origin);
  const worth = (frame) => frameOwn[frame] + frameTotal[frame] * (frame === state.frame ? 9 : matters(frame) ? 0.5 : 0.02);
  const large = indices(frames.length).filter((frame) => frameTotal[frame] > 0 && frameTotal[frame] >= GRAPH.least * ticks);
  large.sort((one, other) => worth(other) - worth(one));
  return large.slice(0, GRAPH.boxes).map((frame) => ({ frame, callers: [], callees: [] }));
}

/** The calls between boxes, through any functions without one. A call back into a function on the stack is left out. */
function findCalls(boxes, { total }) {
  const boxOf = new Int32Array(frames.length).fill(-1);
  boxes.forEach((box, index) => (boxOf[box.frame] = index));
  const [nearest, openUntil, calls] = [new Int8Array(tree.size).fill(-1), boxes.map(() => 0), new Map()];
  for (let node = 1; node < tree.size; node = total[node] ? node + 1 : tree.end[node]) {
    const [parent, callee] = [tree.parent[node], boxOf[tree.frame[node]]];
    const caller = nearest[parent];
    nearest[node] = callee < 0 ? caller : callee;
    if (callee < 0 || !total[node]) continue;
    if (node < openUntil[callee]) {
      boxes[callee].recursive = true;
      continue;
    }
    openUntil[callee] = tree.end[node];
    if (caller < 0) continue;
    const key = caller * boxes.length + callee;
    if (!calls.has(key)) calls.set(key, { from: boxes[caller], to: boxes[callee], ticks: 0, direct: false });
    calls.get(key).ticks += total[node];
    calls.get(key).direct ||= boxOf[tree.frame[parent]] === caller;
  }
  return [...calls.values()].sort((one, other) => other.ticks - one.ticks);
}

/** Links the heaviest calls, and one into each box, unless they would close a loop. */
function linkCalls(calls, ticks) {
  const reaches = (from, to, seen) =>
    from === to || (!seen.has(from) && seen.add(from) && from.callees.some((next) => reaches(next, to, seen)));
  return calls.filter(({ from, to, ticks: own }, index) => {
    const wanted = to.callers.length === 0 || (index < GRAPH.calls && own >= GRAPH.least * ticks);
    if (!wanted || reaches(to, from, new Set())) return false;
    from.callees.push(to);
    to.callers.push(from);
    return true;
  });
}

/** Gives each box a layer and an x. A call that spans layers gets a point in each, so that it passes between boxes. */
function arrange(boxes, calls) {
  const layers = [];
  const layerOf = (box) => (box.layer ??= Math.max(-1, ...box.callers.map(layerOf)) + 1);
  const add = (item) => {
    (layers[item.layer] ??= []).push(Object.assign(item, { x: 0, above: [], below: [] }));
    return item;
  };
  boxes.forEach(layerOf);
  boxes.forEach(add);
  for (const call of calls) {
    const between = indices(call.to.layer - call.from.layer - 1).map((at) => add({ layer: call.from.layer + at + 1, width: 0 }));
    call.route = [call.from, ...between, call.to];
    call.route.slice(1).forEach((item, at) => {
      item.above.push(call.route[at]);
      call.route[at].below.push(item);
    });
  }
  // Each item goes as near to the mean of its neighbours as the others in its layer let it.
  const settle = (layer, neighbours) => {
    for (const item of layer) {
      const others = neighbours(item);
      if (others.length) item.x = sum(others.map((other) => other.x)) / others.length;
    }
    layer.sort((one, other) => one.x - other.x);
    const clumps = [];
    for (const item of layer) {
      let clump = { items: [item], width: item.width + GRAPH.gap, left: item.x - (item.width + GRAPH.gap) / 2 };
      while (clumps.length && clumps.at(-1).left + clumps.at(-1).width > clump.left) {
        const last = clumps.pop();
        const items = [...last.items, ...clump.items];
        const left = (last.left * last.items.length + (clump.left - last.width) * clump.items.length) / items.length;
        clump = { items, width: last.width + clump.width, left };
      }
      clumps.push(clump);
    }
    for (let { items, left } of clumps) {
      for (const item of items) {
        item.x = left + (item.width + GRAPH.gap) / 2;
        left += item.width + GRAPH.gap;
      }
    }
  };
  for (let round = 0; round < 6; round++) {
    layers.forEach((layer) => settle(layer, (item) => item.above));
    [...layers].reverse().forEach((layer) => settle(layer, (item) => (round < 5 ? item.below : [...item.above, ...item.below])));
  }
  const items = layers.flat();
  const left = Math.min(...items.map((item) => item.x - item.width / 2)) - 24;
  items.forEach((item) => Object.assign(item, { x: item.x - left, y: 2 + item.layer * GRAPH.layer }));
  const width = Math.max(...items.map((item) => item.x + item.width / 2)) + 48;
  return { width, height: (layers.length - 1) * GRAPH.layer + GRAPH.height + 4 };
}

function drawCall({ route, ticks, direct }, all) {
  // Calls meet a box side by side, in the order in which they come.
  const port = (item, others, other) => {
    const place = [...others].sort((one, next) => one.x - next.x).indexOf(other);
    return item.x + item.width * 0.8 * ((place + 0.5) / others.length - 0.5);
  };
  let [d, x, y] = ["", 0, 0];
  route.slice(1).forEach((to, at) => {
    const from = route[at];
    const [startX, startY] = [port(from, from.below, to), from.y + GRAPH.height];
    [x, y] = [port(to, to.above, from), to.y - (to.width ? 6 : 0)];
    d += `${at ? "L" : "M"}${startX} ${startY}C${startX} ${startY + 18} ${x} ${y - 18} ${x} ${y}`;
  });
  return [
    shape("path", { class: direct ? "call" : "call indirect", d, "stroke-width": 1 + (3 * ticks) / all }),
    shape("path", { class: "tip", d: `M${x - 4.5} ${y - 1}h9l-4.5 7z` }),
    route.at(-1).above.length > 1 && shape("text", { class: "weight", x: x + 6, y: y + 1 }, percent(shareOf(ticks), shareOf(ticks) < 0.01 ? 1 : 0)),
  ];
}

function drawBox({ frame, x, y, width, name, figures }, { frameOwn, frameTotal }) {
  const click = () => {
    hideTip();
    chooseFrame(frame);
  };
  const mousemove = (event) =>
    showTip(event, frameTitle(frames[frame]), `total ${cost(frameTotal[frame])}`, `self ${cost(frameOwn[frame])}`);
  return shape("g", { class: frame === state.frame ? "box chosen" : "box", click, mousemove, mouseleave: hideTip },
    shape("rect", { x: x - width / 2, y, width, height: GRAPH.height, rx: 6, fill: frames[frame].colour }),
    shape("text", { x, y: y + 16 }, name),
    shape("text", { x, y: y + 31 }, figures));
}

function startGraph() {
  const body = find("#graph .body");
  watch(["range", "frame"], () => {
    const counts = countsThroughChosen();
    const boxes = pickBoxes(counts);
    const about = state.frame == null
      ? "Click a function, here or in the table, for its own callers and callees."
      : `Only the stacks that have ${cut(frames[state.frame].name, 80)}.`;
    put(find("#graph .head p"), `${about} Dashed calls skip some functions.`);
    if (boxes.length === 0) {
      return put(body, nothing(counts.ticks ? "No function has enough of the time." : "There are no samples here."));
    }
    const calls = linkCalls(findCalls(boxes, counts), counts.ticks);
    ruler.font = `12px ${getComputedStyle(body).fontFamily}`;
    for (const box of boxes) {
      const [total, own] = [counts.frameTotal, counts.frameOwn].map((ticks) => shareOf(ticks[box.frame]));
      box.name = fitted(ruler, frames[box.frame].name, GRAPH.widest);
      box.figures = percent(total) + (own >= 0.0005 ? `, self ${percent(own)}` : "") + (box.recursive ? ", recursive" : "");
      box.width = Math.max(ruler.measureText(box.name).width, 0.92 * ruler.measureText(box.figures).width) + 18;
    }
    const { width, height } = arrange(boxes, calls);
    put(body, shape("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Call graph" },
      calls.map((call) => drawCall(call, counts.ticks)), boxes.map((box) => drawBox(box, counts))));
    const chosen = boxes.find((box) => box.frame === state.frame);
    const middle = chosen ?? boxes.find((box) => box.layer === 0);
    body.scrollTo(middle.x - body.clientWidth / 2, chosen ? chosen.y - body.clientHeight / 2 : 0);
  });
}

