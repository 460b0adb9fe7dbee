// The profile, and what the reader has chosen of it. Each part of the page reads `state` and draws itself.

let data; // As `Data` in mod.rs.
let frames; // { name, file, text, origin, colour }
let tree; // Columns by node, depth first. Node 0 is the root, and the nodes below node n are those up to end[n].

const state = {
  range: null, // The first and the last cell of the time axis that count.
  counts: null, // What `count` gives for that range.
  lineTicks: null,
  frame: null, // The chosen function.
  model: null,
};

const listeners = [];

/** Calls `draw` now, and whenever one of `keys` changes. "size" and "theme" are keys too. */
function watch(keys, draw) {
  listeners.push({ keys, draw });
  draw();
}

function change(changes) {
  Object.assign(state, changes);
  if ("range" in changes) recount();
  for (const { keys, draw } of listeners) if (keys.some((key) => key in changes)) draw();
}

async function load() {
  const text = atob(find("#data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  data = await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
  frames = data.frames.map(([name, file, origin, colour]) => {
    return { name, file, text: file ? `${name} (${file})` : name, origin, colour: `rgb(${colour})` };
  });
  tree = growTree(data.nodes);
  if (data.axis) {
    const { nodes } = data.axis;
    for (let stack = 1; stack < nodes.length; stack++) nodes[stack] += nodes[stack - 1];
  }
  state.model = data.models[0] ?? null;
  recount();
}

function growTree({ up, frame, own }) {
  const size = up.length + 1;
  const [parent, depth, end, frameOf] = indices(4).map(() => new Int32Array(size));
  const ticks = new Float64Array(size);
  frameOf.set(frame, 1);
  ticks.set(own, 1);
  for (let node = 1; node < size; node++) {
    let caller = node - 1;
    for (let level = up[node - 1]; level > 0; level--) caller = parent[caller];
    parent[node] = caller;
    depth[node] = depth[caller] + 1;
  }
  for (let node = size - 1; node >= 0; node--) {
    end[node] = Math.max(end[node], node + 1);
    end[parent[node]] = Math.max(end[parent[node]], end[node]);
  }
  return { size, parent, depth, end, frame: frameOf, own: ticks };
}

/** Totals from each node's own ticks. A function counts once in a stack, however often it recurs. */
function count(own) {
  const { size, parent, end, frame } = tree;
  const total = own.slice();
  for (let node = size - 1; node > 0; node--) total[parent[node]] += total[node];
  const [frameOwn, frameTotal, countedUntil] = indices(3).map(() => new Float64Array(frames.length));
  for (let node = 1; node < size; node++) {
    frameOwn[frame[node]] += own[node];
    if (node >= countedUntil[frame[node]]) {
      frameTotal[frame[node]] += total[node];
      countedUntil[frame[node]] = end[node];
    }
  }
  return { own, total, frameOwn, frameTotal, ticks: total[0] };
}

/** Calls `visit` with the node, the hot line (or -1) and the ticks of each stack in a slice of time. */
function eachStack(slice, visit) {
  const { nodes, lines, slices } = data.axis;
  const pairs = slices[slice];
  for (let at = 0, stack = 0; at < pairs.length; at += 2) {
    stack += pairs[at];
    visit(nodes[stack], lines[stack], pairs[at + 1]);
  }
}

function recount() {
  let own = tree.own;
  state.lineTicks = data.lines.lines.map(([, , ticks]) => (state.range ? 0 : ticks));
  if (state.range) {
    own = new Float64Array(tree.size);
    const [first, last] = state.range.map((cell) => data.axis.slice_of[cell]);
    for (let slice = first; slice <= last; slice++) {
      eachStack(slice, (node, line, ticks) => {
        own[node] += ticks;
        if (line >= 0) state.lineTicks[line] += ticks;
      });
    }
  }
  state.counts = count(own);
}

/** Calls `visit` with each outermost node whose frame is `wanted`. */
function eachOutermost(wanted, visit) {
  for (let node = 1; node < tree.size; node++) {
    if (wanted(tree.frame[node])) {
      visit(node);
      node = tree.end[node] - 1;
    }
  }
}

/** The chosen model's periods, for each cell of the time axis. */
function momentsByCell() {
  const { cells, width_us: width } = data.axis;
  const moments = new Map(cells.map((start) => [start, []]));
  for (const moment of state.model?.facts.timeline ?? []) {
    moments.get(moment.start_unix_us - (moment.start_unix_us % width))?.push(moment);
  }
  return [...moments.values()];
}

const momentsIn = ([first, last]) => momentsByCell().slice(first, last + 1).flat();

/** The sums, by name, of one of the moments' tables of figures, the largest first. */
function sumsOf(moments, table) {
  const sums = new Map();
  for (const [name, value] of moments.flatMap((moment) => Object.entries(moment[table]))) {
    sums.set(name, (sums.get(name) ?? 0) + value);
  }
  return [...sums].sort((one, other) => other[1] - one[1]);
}

const shareOf = (ticks) => ticks / (state.counts.ticks || 1);
const samples = (ticks) => `${whole(ticks)} sample${ticks === 1 ? "" : "s"}`;
const cost = (ticks) => `${percent(shareOf(ticks), 2)}, ${data.rate_hz ? duration(ticks / data.rate_hz) : samples(ticks)}`;
const frameTitle = ({ name, file }) => [element("b", {}, cut(name, 400)), " ", muted(cut(file, 200))];
const originColour = (origin) => `rgb(${data.legend.find((entry) => entry[0] === origin)?.[2] ?? "200,200,200"})`;
const chooseFrame = (frame) => change({ frame: state.frame === frame ? null : frame });

/** Which frames a search finds. */
function framesMatching(search) {
  const wanted = search.trim().toLowerCase();
  return frames.map((frame) => (frame.lowerCase ??= frame.text.toLowerCase()).includes(wanted));
}

