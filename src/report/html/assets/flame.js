// The flame graph. Only the rows in sight and the boxes wide enough to see are drawn, so size costs little.

const FLAME_ROW = 20;
const NARROWEST_BOX = 0.6;

function startFlame() {
  const [scroller, room, canvas] = ["#flame-scroll", "#flame-room", "#flame canvas"].map(find);
  const [search, context] = [find("#flame-search"), canvas.getContext("2d")];
  let zoomed = 0;
  let rows = []; // By depth: { node, x, width }.
  let marked = null; // By frame: whether the search, or the chosen function, picks it out.
  let holdsMarked = null; // By node: whether it, or a node too narrow to draw below it, is picked out.

  function layOut() {
    const { total } = state.counts;
    const full = scroller.clientWidth;
    rows = [];
    for (let node = zoomed; rows[0] === undefined; node = tree.parent[node]) {
      rows[tree.depth[node]] = [{ node, x: 0, width: full }];
    }
    for (let depth = tree.depth[zoomed]; rows[depth]; depth++) {
      for (const box of rows[depth]) {
        let { x } = box;
        for (let node = box.node + 1; node < tree.end[box.node]; node = tree.end[node]) {
          const width = (full * total[node]) / total[zoomed] || 0;
          if (width >= NARROWEST_BOX) (rows[depth + 1] ??= []).push({ node, x, width });
          else if (marked && holdsMarked[node] && total[node]) box.hidesMarked = true;
          x += width;
        }
      }
    }
    room.style.height = `${rows.length * FLAME_ROW}px`;
    find("#flame-reset").hidden = zoomed === 0;
    // A scroll bar may have come or gone.
    return scroller.clientWidth === full;
  }

  function paint() {
    const [width, height, top] = [scroller.clientWidth, scroller.clientHeight, scroller.scrollTop];
    [canvas.width, canvas.height] = [width, height].map((length) => Math.round(length * devicePixelRatio));
    canvas.style.height = `${height}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    const [plain, faded, fadedText] = ["--rest", "--rule", "--muted"].map((name) => getComputedStyle(canvas).getPropertyValue(name));
    const first = Math.floor(top / FLAME_ROW);
    rows.slice(first, first + height / FLAME_ROW + 2).forEach((boxes, index) => {
      const y = (first + index) * FLAME_ROW - top;
      for (const { node, x, width, hidesMarked } of boxes) {
        const frame = frames[tree.frame[node]];
        const isFaded = node === 0 || (marked && !marked[tree.frame[node]]);
        context.globalAlpha = first + index < tree.depth[zoomed] ? 0.55 : 1;
        context.fillStyle = isFaded ? (hidesMarked ? plain : faded) : frame.colour;
        context.fillRect(x, y, width > 3 ? width - 1 : width, FLAME_ROW - 1);
        if (width < 28) continue;
        context.fillStyle = isFaded ? fadedText : "#16181d";
        const text = node === 0 ? `all: ${samples(state.counts.ticks)}` : frame.text;
        context.fillText(fitted(context, text, width - 9), x + 4, y + 14);
      }
    });
  }

  function draw() {
    while (zoomed && !state.counts.total[zoomed]) zoomed = tree.parent[zoomed];
    // At its old height it could hold a scroll bar in place.
    canvas.style.height = "0";
    if (!layOut()) layOut();
    paint();
  }

  function mark() {
    const chosen = () => (state.frame == null ? null : frames.map((_, frame) => frame === state.frame));
    marked = search.value.trim() ? framesMatching(search.value) : chosen();
    let ticks = 0;
    if (marked) {
      holdsMarked = new Uint8Array(tree.size);
      for (let node = tree.size - 1; node > 0; node--) {
        holdsMarked[tree.parent[node]] |= holdsMarked[node] |= marked[tree.frame[node]];
      }
      eachOutermost((frame) => marked[frame], (node) => (ticks += state.counts.total[node]));
    }
    put(find("#flame-found"), marked && `${percent(shareOf(ticks), 2)} matched`);
    draw();
  }

  function nodeAt(event) {
    const boxes = rows[Math.floor((event.offsetY + scroller.scrollTop) / FLAME_ROW)];
    return boxes?.find(({ x, width }) => event.offsetX >= x && event.offsetX < x + width)?.node;
  }

  function zoom(node) {
    zoomed = node ?? zoomed;
    draw();
  }

  canvas.addEventListener("click", (event) => zoom(nodeAt(event)));
  canvas.addEventListener("mousemove", (event) => {
    const [node, { own, total }] = [nodeAt(event), state.counts];
    canvas.style.cursor = node == null ? "default" : "";
    if (!node) return hideTip();
    showTip(event, frameTitle(frames[tree.frame[node]]), `total ${cost(total[node])}`, `self ${cost(own[node])}`);
  });
  canvas.addEventListener("mouseleave", hideTip);
  scroller.addEventListener("scroll", paint);
  search.addEventListener("input", mark);
  find("#flame-reset").addEventListener("click", () => zoom(0));
  put(find("#flame-legend"), data.legend.map(([origin, words]) => element("span", {}, swatch(originColour(origin)), words)));
  watch(["range", "frame", "size", "theme"], mark);
}

