// The timeline.

const KIND_HUES = {
  step: 215,
  op: 212,
  annotation: 95,
  collective: 305,
  kernel: 172,
  memcpy: 38,
  memset: 38,
  runtime: 22,
  openmp: 255,
  mpi: 305,
  io: 50,
  function: 140,
};

function timeline(data, section, events) {
  const RULER = 22,
    FOLDED = 3;
  const canvas = $("canvas", section),
    viewport = $(".viewport", section),
    path = $(".path", section);
  const { start, length, node, tree, tracks } = events,
    unfinished = new Set(events.unfinished);
  const short = tree.names.map(shortName),
    hashes = tree.names.map(hashOf),
    talks = tree.names.map((name) => /^[nr]ccl/.test(name));
  const colours = Array.from(tree.frame, (frame, n) => {
    const kind = data.kind_names[events.kinds[n]],
      hue = talks[frame] ? KIND_HUES.collective : KIND_HUES[kind];
    return kind === "step"
      ? "#b4bdca"
      : `hsl(${hue + (hashes[frame] % 3) * 7 - 7} 58% ${62 + (hashes[frame] % 4) * 4}%)`;
  });
  const phases = Map.groupBy(events.phases, (row) => row.process),
    stretches = Map.groupBy(events.path, (stretch) => stretch[0]);
  let view = [0, data.end],
    rows = [],
    wide = 1,
    matches = null,
    focused = -1,
    dragged = null,
    pointer = null,
    pending = false;
  const x = (time) => GUTTER + ((time - view[0]) / (view[1] - view[0])) * wide;
  const timeAt = (at) => view[0] + ((at - GUTTER) / wide) * (view[1] - view[0]);

  function layOut() {
    rows = [];
    const shown = tracks.filter((track) => selection.hasRank(track.rank)),
      few = new Set(shown.map((t) => t.rank)).size < 3;
    shown.forEach((track, n) => {
      if (track.process !== shown[n - 1]?.process) rows.push({ title: track.owner });
      const depth =
        track.unfolded === undefined
          ? few
            ? 2 * FOLDED
            : FOLDED - 1
          : track.unfolded
            ? Infinity
            : 1;
      track.cut = track.lanes.length > depth;
      for (const lane of track.lanes.slice(0, depth)) rows.push({ track, lane });
      if (!track.thread && !track.device && phases.has(track.process))
        rows.push({ track, phases: phases.get(track.process) });
    });
    const whole = RULER + rows.length * ROW + 4,
      height = Math.min(whole, Math.max(innerHeight - 230, 300));
    viewport.style.height = `${height + 1}px`;
    $(".spacer", section).style.height = `${whole - height}px`;
  }

  function drawRow(context, { title, track, lane, phases }, y) {
    if (title) {
      box(context, theme.line, 0, y + 1, GUTTER + wide, 1);
      context.font = `600 ${FONT}`;
      label(context, title, 0, y + ROW / 2 + 2, theme.ink);
      context.font = FONT;
    } else if (phases) {
      label(context, "phases", 22, y + ROW / 2);
      for (const { start, length, phase } of phases)
        drawRun(
          view,
          wide,
          context,
          y,
          start,
          length,
          0,
          start.length,
          () => PHASE_COLOURS[phase],
          () => data.phase_names[phase],
        );
    } else {
      if (!lane.depth) label(context, clipped(track.name, 27), 22, y + ROW / 2);
      if (!lane.depth && track.lanes.length > 1)
        label(context, track.cut ? "▸" : "▾", 9, y + ROW / 2);
      const colourOf = (i) =>
        matches && !matches[tree.frame[node[i]]] ? theme.line : colours[node[i]];
      const nameOf = (i) =>
        events.step[i] < 0 ? short[tree.frame[node[i]]] : `step ${events.step[i]}`;
      drawRun(view, wide, context, y, start, length, lane.first, lane.last, colourOf, nameOf);
      const leads = track.device || (track.thread && !tracks[tracks.indexOf(track) - 1]?.thread);
      for (const [, from, to, stream] of (path.checked &&
        leads &&
        !lane.depth &&
        stretches.get(track.process)) ||
        []) {
        const left = Math.max(x(from), GUTTER);
        if (stream === track.stream && x(to) > GUTTER)
          box(context, theme.bad, left, y + ROW - 5, Math.max(x(to) - left, 1), 4);
      }
    }
  }

  const rowTop = (n) => RULER + n * ROW - viewport.scrollTop;

  function drawFocus(context) {
    const places = [focused, events.launch[focused]]
      .filter((i) => i >= 0)
      .map((i) => {
        const lane = events.laneOf(i),
          n = rows.findLastIndex(
            (row) => row.lane?.track === lane.track && row.lane.depth <= lane.depth,
          );
        return [
          Math.max(x(start[i]), GUTTER),
          rowTop(n),
          Math.max(x(start[i] + length[i]), GUTTER),
          n,
        ];
      })
      .filter((place) => place[3] >= 0);
    Object.assign(context, { strokeStyle: theme.ink, lineWidth: 1.5 }).beginPath();
    for (const [left, y] of places) context.lineTo(left, y + ROW / 2);
    for (const [left, y, right] of places)
      context.rect(left, y, Math.max(right - left, 1), ROW - 1);
    context.stroke();
  }

  function draw() {
    pending = false;
    const height = viewport.clientHeight,
      [context, width] = surface(canvas, height);
    wide = width - GUTTER;
    const marks = ticks(...view, wide / 130);
    for (const time of marks) box(context, theme.line, Math.round(x(time)), RULER, 1, height);
    const first = Math.floor(viewport.scrollTop / ROW);
    rows
      .slice(first, first + height / ROW + 1)
      .forEach((row, n) => drawRow(context, row, rowTop(first + n)));
    if (focused >= 0) drawFocus(context);
    box(context, theme.card, 0, 0, width, RULER);
    const [scale, unit] = [
      [1e9, "s"],
      [1e6, "ms"],
      [1e3, "µs"],
    ].find(([scale]) => view[1] >= scale) ?? [1, "ns"];
    const digits = Math.max(0, Math.ceil(-Math.log10((marks[1] - marks[0] || 1) / scale) - 1e-9));
    for (const time of marks)
      label(context, `${(time / scale).toFixed(digits)} ${unit}`, x(time) + 3, RULER / 2);
    label(context, `${duration(view[1] - view[0])} shown`, 0, RULER / 2);
    const range = dragged ?? selection.range;
    if (range) {
      const [from, to] = range.map((time) => Math.max(x(time), GUTTER));
      context.globalAlpha = 0.12;
      box(context, theme.accent, from, 0, to - from, height);
    }
    section.dataset.view = view.join(" ");
  }

  function redraw() {
    if (!pending) requestAnimationFrame(draw);
    pending = true;
  }

  function look(from, to) {
    const span = Math.min(Math.max(to - from, 100), data.end * 1.02),
      left = Math.max(Math.min(from, data.end * 1.02 - span), 0);
    view = [left, left + span];
    redraw();
  }
  const frame = (from, to) => look(from - (to - from) * 0.03, to + (to - from) * 0.03);
  const pan = (share) => look(...view.map((time) => time + share * (view[1] - view[0])));
  const zoom = (factor, about = timeAt(pointer ?? GUTTER + wide / 2)) =>
    look(...view.map((time) => about + (time - about) * factor));
  const rowAt = (y) =>
    (y > RULER && rows[Math.floor((y - RULER + viewport.scrollTop) / ROW)]) || {};

  function eventAt(at, y) {
    const { lane } = rowAt(y);
    if (!lane || at < GUTTER) return -1;
    const i = lowerBound(start, timeAt(at + 1), lane.first, lane.last) - 1;
    return i >= lane.first && start[i] + length[i] >= timeAt(at - 2) ? i : -1;
  }

  explain(canvas, (at, y) => {
    const i = eventAt(at, y),
      launch = events.launch[i];
    pointer = at > GUTTER ? at : null;
    return (
      i >= 0 && [
        events.step[i] < 0 ? events.name(i) : `step ${events.step[i]}`,
        `${data.kind_names[events.kind(i)]}, ${unfinished.has(i) ? "unfinished after " : ""}${duration(length[i])}` +
          (events.own[i] < length[i] ? `, ${duration(events.own[i])} its own` : ""),
        events.bytes[i] >= 0 &&
          size(events.bytes[i]) + (events.peer[i] >= 0 ? `, with rank ${events.peer[i]}` : ""),
        launch >= 0 &&
          `launched ${duration(Math.max(start[i] - start[launch], 0))} earlier by ${tree.names[tree.frame[tree.parent[node[launch]]]] ?? events.name(launch)}`,
        events.texts[events.inputs[i]],
        events.texts[events.source[i]],
        tree.files[tree.frame[node[i]]],
      ]
    );
  });

  draggable(canvas, ({ offsetX: from, offsetY: y, shiftKey }) => {
    const origin = timeAt(from),
      { track } = rowAt(y);
    if (from < GUTTER) {
      if (track) track.unfolded = track.cut;
      return (layOut(), redraw());
    }
    return (at, done) => {
      const moved = Math.abs(at - from) > 3;
      if (y <= RULER || shiftKey) {
        const range = [origin, timeAt(at)].sort((a, b) => a - b);
        dragged = done ? null : range;
        if (done) selection.set({ range: moved ? range : null, steps: null, title: "" });
      } else if (moved) pan((origin - timeAt(at)) / (view[1] - view[0]));
      else if (done) focused = eventAt(at, y);
      redraw();
    };
  });
  canvas.ondblclick = ({ offsetX, offsetY }) => {
    const i = eventAt(offsetX, offsetY);
    if (i >= 0)
      selection.set({
        range: [start[i], start[i] + length[i] + 1],
        steps: null,
        title: short[tree.frame[node[i]]],
        reveal: true,
      });
  };
  canvas.addEventListener(
    "wheel",
    (event) => {
      if (event.ctrlKey || event.metaKey)
        zoom(Math.exp(Math.max(-30, Math.min(event.deltaY, 30)) / 100));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / wide);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
  addEventListener("keydown", (event) => {
    if (
      event.target.matches("[type=search], select") ||
      event.ctrlKey ||
      event.metaKey ||
      event.altKey
    )
      return;
    ({
      KeyW: () => zoom(0.75),
      KeyS: () => zoom(1 / 0.75),
      KeyA: () => pan(-0.12),
      KeyD: () => pan(0.12),
    })[event.code]?.();
  });
  viewport.onscroll = redraw;
  $(".all", section).onclick = () => look(0, data.end);
  path.parentNode.hidden = !events.path.length;
  path.onchange = () =>
    path.checked
      ? frame(
          ...[1, 2].map((edge) =>
            Math[edge > 1 ? "max" : "min"](...events.path.map((s) => s[edge])),
          ),
        )
      : redraw();

  searchEvents(section, events, {
    mark(found) {
      [matches, focused] = [found, -1];
      redraw();
    },
    from: () => view[0],
    show(i) {
      const lane = events.laneOf((focused = i));
      if (!rows.some((row) => row.lane === lane)) lane.track.unfolded = true;
      layOut();
      const top = rows.findIndex((row) => row.lane === lane) * ROW;
      viewport.scrollTop = top - viewport.clientHeight / 2;
      look(start[i] - 2 * length[i], start[i] + 3 * length[i]);
    },
  });

  const present = new Set(events.kinds);
  const named = data.kind_names.filter(
    (kind, n) => present.has(n) && !["step", "memset"].includes(kind),
  );
  legend(
    $(".legend", section),
    named.map((kind) => [kind === "op" ? "operator" : kind, `hsl(${KIND_HUES[kind]} 58% 66%)`]),
  );
  if (data.timeline.opening) frame(...data.timeline.opening);
  return (change = {}) => {
    layOut();
    if (change.reveal) frame(...selection.range);
    draw();
  };
}
