// Counters and the communication matrix, and the axis that all charts share.

const AXIS = 56;

function valueAxis(context, width, top, bottom, highest, format, wanted) {
  const y = (value) => bottom - (value / highest) * (bottom - top);
  for (const value of ticks(0, highest, wanted)) {
    box(context, theme.line, AXIS, Math.round(y(value)), width - AXIS, 1);
    label(context, format(value), AXIS - 6, y(value), theme.quiet, "right");
  }
  return y;
}

const COUNTER_TITLES = new Map(
  Object.entries({
    cpu_s: "CPUs busy",
    queued_s: "threads waiting for a CPU",
    rss_bytes: "resident memory",
    peak_rss_bytes: "peak resident memory",
  }),
);

function counterCharts(data, section) {
  const charts = [...Map.groupBy(data.counters, (series) => series.name)]
    .slice(0, 48)
    .map(([name, all]) => {
      const canvas = element("canvas"),
        format = name.includes("bytes") ? size : amount;
      const title =
        COUNTER_TITLES.get(name) ?? name.replace(/_bytes$/, " memory").replaceAll("_", " ");
      $(".charts", section).append(
        element("div", {}, element("p", { className: "quiet" }, title), canvas),
      );
      const shown = () => all.filter((series) => selection.hasRank(series.rank));
      let timeAt;
      explain(canvas, (x) => [
        `${title} at ${duration(timeAt(x))}`,
        ...shown()
          .slice(0, 12)
          .map(({ owner, time, value }) => {
            const i = lowerBound(time, timeAt(x));
            return i > 0 && i < time.length && `${owner}  ${format(value[i])}`;
          }),
      ]);
      return () => {
        const [context, width] = surface(canvas, 112),
          x = (time) => AXIS + (time / data.end) * (width - AXIS);
        timeAt = (at) => Math.max(0, ((at - AXIS) / (width - AXIS)) * data.end);
        const highest =
          1.08 * Math.max(0, ...shown().map((series) => Math.max(...series.value))) || 1;
        const y = valueAxis(context, width, 6, 94, highest, format, 3);
        for (const time of ticks(0, data.end * 0.94, 4))
          label(context, duration(time), x(time), 105, theme.quiet, "center");
        for (const series of shown()) {
          context.beginPath();
          series.time.forEach((time, i) => context.lineTo(x(time), y(series.value[i])));
          Object.assign(context, {
            strokeStyle: `hsl(${(215 + series.rank * 137) % 360} 62% 55%)`,
            lineWidth: 1.4,
          }).stroke();
        }
        context.globalAlpha = 0.18;
        const [from, to] = (selection.range ?? []).map(x);
        if (selection.range) box(context, theme.accent, from, 0, Math.max(to - from, 2), 94);
      };
    });
  return () => charts.forEach((draw) => draw());
}

function matrixChart(data, section) {
  const canvas = $("canvas", section),
    { rank, peer, time, messages, bytes } = data.messages;
  const ranks = [...new Set([...rank, ...peer])].sort((a, b) => a - b),
    place = new Map(ranks.map((r, i) => [r, i]));
  const wide = Math.min(84, 560 / ranks.length),
    high = Math.min(wide, 36),
    TOP = 20;
  let cells = new Map();
  explain(canvas, (x, y) => {
    const [row, column] = [(y - TOP) / high, (x - AXIS) / wide].map(Math.floor),
      cell = cells.get(`${row} ${column}`);
    return (
      cell && [
        `Rank ${ranks[row]} to rank ${ranks[column]}`,
        `${count(cell.messages)} messages, ${size(cell.bytes)}`,
      ]
    );
  });
  return () => {
    cells = new Map();
    rank.forEach((sender, i) => {
      if (!selection.hasTime(time[i]) || !(selection.hasRank(sender) || selection.hasRank(peer[i])))
        return;
      const row = place.get(sender),
        column = place.get(peer[i]),
        key = `${row} ${column}`;
      const before = cells.get(key) ?? { messages: 0, bytes: 0 };
      cells.set(key, {
        row,
        column,
        messages: before.messages + messages[i],
        bytes: before.bytes + Math.max(bytes[i], 0),
      });
    });
    const [context] = surface(canvas, TOP + high * ranks.length),
      gap = wide > 6 ? 1 : 0;
    const most = [...cells.values()].reduce((top, cell) => Math.max(top, cell.bytes), 1);
    context.globalAlpha = 0.4;
    box(context, theme.line, AXIS, TOP, wide * ranks.length, high * ranks.length);
    for (const { row, column, bytes } of cells.values()) {
      const x = AXIS + column * wide,
        y = TOP + row * high;
      context.globalAlpha = 0.15 + 0.65 * (bytes / most);
      box(context, "#4c8be8", x, y, wide - gap, high - gap);
      context.globalAlpha = 1;
      if (wide > 56) label(context, size(bytes), x + wide / 2, y + high / 2, theme.ink, "center");
    }
    context.globalAlpha = 1;
    for (const i of ticks(0, ranks.length - 1, 16).filter(Number.isInteger)) {
      label(
        context,
        `${wide > 56 ? "to " : ""}${ranks[i]}`,
        AXIS + (i + 0.5) * wide,
        9,
        theme.quiet,
        "center",
      );
      label(context, `from ${ranks[i]}`, AXIS - 6, TOP + (i + 0.5) * high, theme.quiet, "right");
    }
  };
}
