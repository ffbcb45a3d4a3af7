// What every panel shares: the data, the selection, formats and canvases.

const $ = (selector, within = document) => within.querySelector(selector);
const FONT = "11.5px system-ui, sans-serif";
const PHASE_COLOURS = ["#9aa4b2", "#e9a23b", "#4c8be8", "#35b5b0", "#c45fc0", "#6cb44f"];
const PHASE_ORDER = [1, 2, 3, 4, 5, 0];

// Reads what payload.py wrote.
async function unpack(text) {
  const letters = atob(text),
    packed = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) packed[i] = letters.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const body = 4 + new DataView(bytes.buffer).getUint32(0, true);
  function array([at, count, width, rising]) {
    const values = new Float64Array(count);
    for (let plane = width - 1; plane >= 0; plane--) {
      const from = body + at + plane * count;
      if (plane) for (let i = 0; i < count; i++) values[i] = values[i] * 256 + bytes[from + i];
      else
        for (let i = 0, sum = 0; i < count; i++) {
          const half = values[i] * 128 + (bytes[from + i] >> 1);
          const value = bytes[from + i] & 1 ? -half - 1 : half;
          values[i] = rising ? (sum += value) : value;
        }
    }
    return values;
  }
  const header = new TextDecoder().decode(bytes.subarray(4, body));
  return JSON.parse(header, (_, value) => (value?.$array ? array(value.$array) : value));
}

function scaled(value, scales) {
  const [scale, unit] = scales.find(([s]) => Math.abs(value) >= s * 0.9995) ?? scales.at(-1);
  return value ? `${+(value / scale).toPrecision(3)} ${unit}`.trim() : "0";
}
const duration = (ns) =>
  scaled(ns, [
    [36e11, "h"],
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
    [1, "ns"],
  ]);
const size = (bytes) =>
  scaled(bytes, [
    [1e12, "TB"],
    [1e9, "GB"],
    [1e6, "MB"],
    [1e3, "kB"],
    [1, "B"],
  ]);
const amount = (value) =>
  scaled(value, [
    [1e9, "G"],
    [1e6, "M"],
    [1e3, "k"],
    [1, ""],
  ]);
const count = (value) => value.toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

// A C++ signature without what would fill the page.
function shortName(name) {
  if (!/^void |::.*[<(]|^\w+\(.+\)$/.test(name)) return name;
  return name
    .replace(/^void |\(anonymous namespace\)::/g, "")
    .replace(/<.*/s, "<…>")
    .replace(/(?<=\w)\(.*/s, "");
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < Math.min(text.length, 80); i++) hash = (hash * 31 + text.charCodeAt(i)) >>> 0;
  return hash;
}

// The first place in [from, to) whose value is at least `value`.
function lowerBound(values, value, from = 0, to = values.length) {
  while (from < to) {
    const middle = (from + to) >>> 1;
    if (values[middle] < value) from = middle + 1;
    else to = middle;
  }
  return from;
}

// Round values from `low` to `high`, about `wanted` of them.
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted || 1,
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

const theme = {
  read() {
    const probe = document.body.appendChild(element("i"));
    for (const name of ["card", "ink", "quiet", "line", "accent", "bad"]) {
      probe.style.color = `var(--${name})`;
      this[name] = getComputedStyle(probe).color;
    }
    probe.remove();
  },
};

// Clears the canvas and gives its context, in CSS pixels.
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  const ratio = devicePixelRatio,
    width = canvas.clientWidth,
    context = canvas.getContext("2d");
  const [across, down] = [width, height].map((length) => Math.round(length * ratio));
  if (canvas.width !== across || canvas.height !== down)
    Object.assign(canvas, { width: across, height: down });
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  context.clearRect(0, 0, width, height);
  Object.assign(context, { font: FONT, textBaseline: "middle", textAlign: "left", globalAlpha: 1 });
  return [context, width];
}

function label(context, text, x, y, colour = theme.quiet, align = "left") {
  Object.assign(context, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}

function box(context, colour, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
}

// Writes as much of a name as fits in a bar.
function caption(context, text, x, y, width) {
  if (width < 24) return;
  Object.assign(context, { fillStyle: "#10151c", textAlign: "left" });
  context.fillText(clipped(text, Math.floor((width - 5) / 6.2)), x + 3, y, width - 5);
}

function legend(paragraph, entries) {
  const swatch = (colour) => element("i", { style: `background:${colour}` });
  paragraph.replaceChildren(
    ...entries.map(([name, colour]) => element("span", {}, swatch(colour), name)),
  );
}

// `describe(x, y)` gives lines of text, or nothing.
function explain(canvas, describe) {
  const tip = $("#tip");
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const lines = !event.buttons && describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines
      .filter(Boolean)
      .map((line) => clipped(line, 400))
      .join("\n");
    const above = event.clientY + tip.offsetHeight + 20 > innerHeight;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${event.clientY + (above ? -tip.offsetHeight - 10 : 16)}px`;
  });
}

// `begin(event)` gives what to call with the pointer's x as it moves, and with `true` at the end.
function draggable(canvas, begin) {
  canvas.addEventListener("pointerdown", (down) => {
    const follow = down.button === 0 && begin(down);
    if (!follow) return;
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (event) => follow(event.offsetX, false);
    canvas.onpointerup = (event) => {
      canvas.onpointermove = canvas.onpointerup = null;
      follow(event.offsetX, true);
    };
  });
}

// One rank or all, and a stretch of time or the page's own window.
const selection = {
  rank: null,
  range: null,
  title: "",
  window: [0, Infinity],
  listeners: [],
  get bounds() {
    return this.range ?? this.window;
  },
  hasRank(rank) {
    return this.rank === null || this.rank === rank;
  },
  // A time of -1 is that of a profile, which has none.
  hasTime(time) {
    return time === -1 || (time >= this.bounds[0] && time < this.bounds[1]);
  },
  set(change) {
    Object.assign(this, change);
    for (const listener of this.listeners) listener(change);
  },
};
