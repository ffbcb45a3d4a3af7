// Step times, and ranks by phase.

// Each step's mean over the selected ranks, in order of number.
function meanSteps(data) {
  const rows = new Map();
  for (const own of data.steps.filter((series) => selection.hasRank(series.rank))) {
    own.number.forEach((number, i) => {
      if (!rows.has(number)) {
        const flags = { steady: own.steady[i], detailed: own.detailed[i], count: own.count[i] };
        rows.set(number, {
          number,
          ranks: 0,
          start: Infinity,
          end: 0,
          phases: Array(6).fill(0),
          ...flags,
        });
      }
      const row = rows.get(number);
      Object.assign(row, {
        ranks: row.ranks + 1,
        start: Math.min(row.start, own.start[i]),
        end: Math.max(row.end, own.end[i]),
      });
      own.phases.forEach(
        (lengths, phase) => (row.phases[phase] += (lengths[i] - row.phases[phase]) / row.ranks),
      );
    });
  }
  const total = (row) => ({ ...row, total: row.phases.reduce((a, b) => a + b) });
  return [...rows.values()].sort((a, b) => a.number - b.number).map(total);
}

const phaseLines = (data, lengths) =>
  PHASE_ORDER.map(
    (phase) => lengths[phase] > 0 && `${data.phase_names[phase]}  ${duration(lengths[phase])}`,
  );

function stepChart(data, section) {
  const canvas = $("canvas", section),
    bottom = 178;
  let rows = [],
    pitch = 1,
    dragged = null;
  const at = (x) => Math.max(0, Math.min(rows.length - 1, Math.floor((x - AXIS) / pitch)));

  function draw() {
    rows = meanSteps(data);
    const [context, width] = surface(canvas, 200),
      chosen = dragged ?? selection.steps;
    if (!rows.length) return;
    // Warm-up can be a hundred times a step, so it does not set the scale.
    const highest =
      1.05 * rows.reduce((most, row) => Math.max(most, row.steady ? row.total : 0), 0) ||
      rows[0].total;
    const y = valueAxis(context, width, 8, bottom, highest, duration, 4);
    pitch = Math.min((width - AXIS) / rows.length, 90);
    // Where steps share a pixel, the longest is drawn.
    const together = Math.ceil(1 / pitch),
      bar = together * pitch * (pitch > 4 ? 0.84 : 1);
    for (let first = 0; first < rows.length; first += together) {
      const row = rows.slice(first, first + together).reduce((a, b) => (b.total > a.total ? b : a));
      const outside = chosen
        ? row.number < chosen[0] || row.number > chosen[1]
        : !selection.hasTime((row.start + row.end) / 2) || !row.steady;
      context.globalAlpha = outside ? 0.3 : 1;
      let below = 0;
      for (const phase of PHASE_ORDER) {
        const above = Math.min(below + row.phases[phase], highest);
        box(
          context,
          PHASE_COLOURS[phase],
          AXIS + first * pitch,
          y(above),
          bar,
          y(below) - y(above),
        );
        below = above;
      }
    }
    context.globalAlpha = 1;
    for (const i of ticks(0, rows.length - 1, 7).filter(Number.isInteger)) {
      label(
        context,
        rows[i].number,
        Math.min(AXIS + i * pitch + bar / 2, width - 12),
        191,
        theme.quiet,
        "center",
      );
    }
    $(".note", section).textContent = [
      rows.some((row) => !row.steady) && "Warm-up is pale, and may be cut off.",
      rows[0].ranks > 1 && "Means over the ranks.",
      rows[0].count > 1 && `Each bar is the mean of ${rows[0].count} steps.`,
      data.steps.some((own) => own.host_only) &&
        "These are the host's phases: the device is traced on only some steps.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  explain(canvas, (x) => {
    const row = rows[at(x)],
      note =
        row && (!row.steady ? " (warm-up)" : row.detailed ? " (slowed a little by recording)" : "");
    return (
      row && [`Step ${row.number}: ${duration(row.total)}${note}`, ...phaseLines(data, row.phases)]
    );
  });
  draggable(
    canvas,
    (down) =>
      rows.length &&
      ((x, done) => {
        const [first, last] = [at(down.offsetX), at(x)].sort((a, b) => a - b).map((i) => rows[i]);
        const steps = [first.number, last.number + last.count - 1];
        dragged = done ? null : steps;
        const title =
          steps[0] === steps[1] ? `step ${steps[0]}` : `steps ${steps[0]} to ${steps[1]}`;
        done
          ? selection.set({ range: [first.start, last.end], steps, title, reveal: true })
          : draw();
      }),
  );
  return draw;
}

function phaseChart(data, section) {
  const canvas = $("canvas", section),
    ranks = data.ranks.filter((rank) => rank.phases);
  const pitch = Math.max(18, Math.min(44, Math.floor(196 / ranks.length)));
  let rows = [];

  function lengthsOf({ rank, phases }) {
    if (!selection.range) return phases.map((seconds) => seconds * 1e9);
    const sums = Array(6).fill(0),
      steps = selection.steps;
    let count = 0;
    for (const own of data.steps.filter((series) => series.rank === rank)) {
      own.number.forEach((number, i) => {
        if (
          steps
            ? number < steps[0] || number > steps[1]
            : own.end[i] <= selection.range[0] || own.start[i] >= selection.range[1]
        )
          return;
        own.phases.forEach((lengths, phase) => (sums[phase] += lengths[i]));
        count++;
      });
    }
    return sums.map((sum) => sum / (count || 1));
  }

  function draw() {
    rows = ranks.map(lengthsOf);
    const [context, width] = surface(canvas, pitch * ranks.length),
      totals = rows.map((row) => row.reduce((a, b) => a + b));
    const scale = (width - AXIS - 64) / (Math.max(...totals) || 1);
    rows.forEach((lengths, i) => {
      const middle = (i + 0.5) * pitch;
      let x = AXIS;
      context.globalAlpha = selection.hasRank(ranks[i].rank) ? 1 : 0.3;
      label(context, `rank ${ranks[i].rank}`, AXIS - 6, middle, theme.quiet, "right");
      for (const phase of PHASE_ORDER) {
        const wide = lengths[phase] * scale;
        box(context, PHASE_COLOURS[phase], x, middle - pitch * 0.42, wide, pitch * 0.84);
        if (wide > 56) caption(context, duration(lengths[phase]), x + 2, middle, wide);
        x += wide;
      }
      label(context, totals[i] ? duration(totals[i]) : "no step", x + 6, middle, theme.ink);
    });
  }

  const measured = PHASE_ORDER.filter((phase) => ranks.some((rank) => rank.phases[phase] !== null));
  legend(
    $(".legend", section),
    measured.map((phase) => [data.phase_names[phase], PHASE_COLOURS[phase]]),
  );
  explain(canvas, (_, y) => {
    const i = Math.floor(y / pitch);
    return rows[i] && [`Rank ${ranks[i].rank}`, ...phaseLines(data, rows[i])];
  });
  canvas.onclick = (event) => {
    const { rank } = ranks[Math.floor(event.offsetY / pitch)];
    selection.set({ rank: selection.rank === rank ? null : rank });
  };
  return draw;
}
