// Making elements and writing figures. Text is only ever added as text nodes, so no name can become markup.

const find = (selector) => document.querySelector(selector);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  return put(node, children);
}

/** Replaces a node's children. Lists are flattened, and null and false are left out. */
function put(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const muted = (...children) => element("span", { class: "muted" }, children);
const swatch = (colour) => element("i", { class: "swatch", style: `background: ${colour}` });
const button = (click, ...children) => element("button", { type: "button", click }, children);
const nothing = (text) => element("p", { class: "empty" }, text);
const meter = (share) =>
  element("div", { class: "meter" }, element("div", { style: `width: ${100 * Math.min(share, 1)}%` }));
const moreButton = (count, click) =>
  count > 0 && element("button", { type: "button", class: "more", click }, `Show more (${whole(count)} left)`);

const sum = (numbers) => numbers.reduce((all, one) => all + one, 0);
const indices = (count) => Array.from({ length: count }, (_, index) => index);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const whole = (value) => Math.round(value).toLocaleString("en-US");
const percent = (share, decimals = 1) => `${(100 * share).toFixed(decimals)}%`;
const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** Three significant digits, or a whole number from 100 up. */
const figure = (value) => value.toFixed(value ? clamp(2 - Math.floor(Math.log10(Math.abs(value))), 0, 6) : 0);

function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${figure(seconds * 1e6)} µs`;
  if (seconds < 1) return `${figure(seconds * 1e3)} ms`;
  if (seconds < 600) return `${figure(seconds)} s`;
  return seconds < 7200 ? `${figure(seconds / 60)} min` : `${figure(seconds / 3600)} h`;
}

const ruler = document.createElement("canvas").getContext("2d");

/** As much of `text` as fits in `width` pixels in the font of `context`. */
function fitted(context, text, width) {
  let length = Math.min(text.length, Math.ceil(width / 3));
  for (let taken; length > 1 && (taken = context.measureText(cut(text, length)).width) > width; ) {
    length = Math.min(length - 1, Math.ceil((length * width) / taken));
  }
  return length > 2 || length === text.length ? cut(text, length) : "";
}

function showTip(event, ...lines) {
  const tip = put(find("#tip"), lines.map((line) => line && element("div", {}, line)));
  tip.hidden = false;
  tip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tip;
  const [x, y] = [event.clientX, event.clientY];
  tip.style.left = `${Math.max(0, x + width + 32 < innerWidth ? x + 14 : x - width - 14)}px`;
  tip.style.top = `${Math.max(0, y + height + 24 < innerHeight ? y + 16 : y - height - 10)}px`;
}

function hideTip() {
  find("#tip").hidden = true;
}

