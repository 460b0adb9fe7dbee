// The hottest source lines, by function, with their text where the page has it.

const EXCERPTS = 5;
const EXCERPT_LINES = 4;
const CONTEXT_LINES = 2;

/** `hot` maps line numbers to ticks, the hottest first. */
function drawExcerpt({ name, file, origin, source, hot, ticks }, hottest) {
  const leading = [...hot].filter(([, some], at) => at < EXCERPT_LINES && some >= ticks / 50).map(([number]) => number);
  const near = leading.flatMap((number) => indices(2 * CONTEXT_LINES + 1).map((at) => number + at - CONTEXT_LINES));
  const numbers = [...new Set(near)].filter((number) => leading.includes(number) || number in source);
  numbers.sort((one, other) => one - other);
  const isBlank = (number) => !hot.has(number) && !source[number].trim();
  while (numbers.length && isBlank(numbers.at(-1))) numbers.pop();
  while (numbers.length && isBlank(numbers[0])) numbers.shift();
  const texts = numbers.map((number) => source[number] ?? "");
  const indent = Math.min(...texts.map((text) => text.search(/\S/)).filter((at) => at >= 0));
  const quoted = Number.isFinite(indent);
  const row = (style, ...cells) => element("tr", { style }, cells.map((cell) => element("td", {}, cell)));
  const rows = numbers.map((number, at) => {
    const some = shareOf(hot.get(number)) >= 0.0005 || leading.includes(number) ? hot.get(number) : null;
    const heat = some && `background: rgb(var(--heat) / ${0.04 + (0.36 * some) / hottest})`;
    return [
      quoted && at > 0 && number > numbers[at - 1] + 1 && row(null, "", "⋮", ""),
      row(heat, some && percent(shareOf(some)), quoted ? number : `line ${number}`, texts[at].slice(indent)),
    ];
  });
  return element("div", { class: "excerpt" },
    element("h3", {},
      element("span", {}, swatch(originColour(origin)), name, " ", muted(file, quoted ? "" : " (source not included)")),
      element("span", {}, percent(shareOf(ticks)))),
    element("div", { class: "scroll" }, element("table", {}, element("tbody", {}, rows))));
}

function startLines() {
  let limit = EXCERPTS;
  function draw() {
    const { lineTicks } = state;
    const functions = data.lines.functions.map((it) => ({ ...it, hot: new Map(), ticks: 0 }));
    const order = indices(lineTicks.length).filter((line) => lineTicks[line] > 0);
    order.sort((one, other) => lineTicks[other] - lineTicks[one]);
    for (const line of order) {
      const [owner, number] = data.lines.lines[line];
      functions[owner].hot.set(number, lineTicks[line]);
      functions[owner].ticks += lineTicks[line];
    }
    const found = functions.filter((it) => it.ticks > 0).sort((one, other) => other.ticks - one.ticks);
    const showMore = () => {
      limit *= 3;
      draw();
    };
    put(find("#lines .body"),
      found.length === 0 && nothing("No line has samples here."),
      found.slice(0, limit).map((it) => drawExcerpt(it, lineTicks[order[0]])),
      moreButton(found.length - limit, showMore));
  }
  watch(["range"], draw);
}

