// Starts each part of the page that has something to show.

function startTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)");
  const use = (dark) => {
    document.documentElement.classList.toggle("dark", dark);
    put(find("#theme"), dark ? "Light" : "Dark");
    change({ theme: dark });
  };
  preferred.addEventListener("change", () => use(preferred.matches));
  find("#theme").addEventListener("click", () => use(!state.theme));
  use(preferred.matches);
}

function startHeader() {
  const date = data.start_unix_us && new Date(data.start_unix_us / 1000);
  const when = date && date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const options = data.options.length > 0 && `with ${data.options.join(", ")}`;
  put(find("#about"), [state.model && data.subject, when, data.headline, options].filter(Boolean).join(" · "));
  watch(["model"], () => put(find("#title"), cut(state.model?.facts.model ?? data.subject, 200)));

  const chip = (text, changes) => button(() => change(changes), `${text} ✕`);
  watch(["range", "frame", "model"], () =>
    put(find("#chips"),
      state.range && chip(`${rangeTitle(state.range)}: ${samples(state.counts.ticks)}`, { range: null }),
      state.frame != null && chip(cut(frames[state.frame].name, 36), { frame: null })));
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target.tagName !== "INPUT") change(state.frame == null ? { range: null } : { frame: null });
  });
}

async function start() {
  find("#plain").hidden = true;
  startTheme();
  await load();
  find("#page").hidden = false;
  startHeader();
  startOverview();
  const sections = [
    ["#timeline", data.axis?.cells.length > 1, startTimeline],
    ["#operations", state.model, startOperations],
    ["#mpi", data.mpi, startMpi],
    ["#flame", true, startFlame],
    ["#functions", true, startFunctions],
    ["#graph", true, startGraph],
    ["#lines", data.lines.lines.length > 0, startLines],
  ];
  for (const [selector, wanted, begin] of sections) {
    const section = find(selector);
    section.hidden = !wanted;
    if (!wanted) continue;
    // In a notebook's frame, a link to an anchor would lead to the notebook's own address.
    find("#links").append(button(() => section.scrollIntoView(), section.querySelector("h2").textContent));
    begin();
  }
  state.size = find("main").clientWidth;
  new ResizeObserver(() => {
    if (state.size !== find("main").clientWidth) requestAnimationFrame(() => change({ size: find("main").clientWidth }));
  }).observe(find("main"));
  addEventListener("scroll", hideTip);
  document.body.dataset.state = "ready";
}

start().catch((error) => {
  [find("#page").hidden, find("#plain").hidden] = [true, false];
  document.body.dataset.state = "failed";
  throw error;
});
