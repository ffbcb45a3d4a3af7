// Starts the panels that the page has, and keeps them in step with the selection.

function selectionBar(data) {
  const menu = $("#rank"),
    clear = $("#clear");
  menu.onchange = () => selection.set({ rank: menu.value === "" ? null : Number(menu.value) });
  clear.onclick = () => selection.set({ rank: null, range: null, steps: null });
  addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !event.target.matches("input") && clear.click(),
  );
  return () => {
    const { rank, range, title } = selection,
      warmUp = data.steps.some((own) => own.steady.includes(0));
    const whole = data.steps.length
      ? `every step${warmUp ? " after warm-up" : ""}`
      : "the whole run";
    menu.value = rank ?? "";
    clear.hidden = rank === null && !range;
    $("#selected").textContent = range
      ? `Selected: ${title ? `${clipped(title, 60)}, ` : ""}${duration(range[1] - range[0])} from ${duration(range[0])}`
      : `Selected: ${whole}`;
  };
}

async function startPanels() {
  const data = await unpack($("#data").textContent),
    events = data.timeline && eventsOf(data);
  const panels = {
    steps: stepChart,
    phases: phaseChart,
    timeline,
    flame,
    events: eventTable,
    counters: counterCharts,
    matrix: matrixChart,
  };
  selection.window = data.window;
  selection.listeners.push(selectionBar(data));
  for (const [name, start] of Object.entries(panels)) {
    if ($(`#${name}`)) selection.listeners.push(start(data, $(`#${name}`), events));
  }
  const dark = matchMedia("(prefers-color-scheme: dark)"),
    style = document.documentElement.style;
  // A page that is being printed or captured may for a moment have no width.
  const repaint = () => innerWidth > 320 && (theme.read(), selection.set({}));
  $("#theme").onclick = () => {
    style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : dark.matches)
      ? "light"
      : "dark";
    repaint();
  };
  onresize = dark.onchange = repaint;
  repaint();
}

(async () => {
  document.querySelectorAll("table.fixed").forEach(fixedTable);
  if ($("#data")) await startPanels();
  document.body.dataset.ready = "";
})();
