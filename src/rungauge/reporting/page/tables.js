// Sortable tables.

const MOST_ROWS = 150;

function ordered(a, b) {
  return typeof a === "string" ? a.localeCompare(b) : (a ?? -Infinity) - (b ?? -Infinity) || 0;
}

// Calls `sort(column, sign)` when a heading is clicked. Numbers go largest first.
function onSort(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.onkeydown = (event) => event.key === "Enter" && heading.click();
    heading.onclick = () => {
      const falls = heading.ariaSort
        ? heading.ariaSort === "ascending"
        : heading.className === "number";
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = falls ? "descending" : "ascending";
      sort(column, falls ? -1 : 1);
    };
  });
}

function fixedTable(table) {
  const key = (cell) =>
    cell.className === "number"
      ? Number(cell.dataset.value.replace("None", "-Infinity"))
      : cell.textContent;
  const body = table.tBodies[0];
  onSort(table, (column, sign) => {
    body.append(
      ...[...body.rows].sort((a, b) => sign * ordered(key(a.cells[column]), key(b.cells[column]))),
    );
  });
}

// A column is a heading and, for numbers, their format. Gives what to call with new rows.
function liveTable(table, columns) {
  let rows = [],
    order = [0, -1];
  const className = (format) => (format ? "number" : "");
  const headings = columns.map(([name, format]) =>
    element("th", { className: className(format), tabIndex: 0 }, name),
  );
  const body = element("tbody");
  headings[0].ariaSort = "descending";
  table.append(element("thead", {}, element("tr", {}, ...headings)), body);

  function cell(value, column) {
    const format = columns[column][1];
    if (!format)
      return element("td", { title: clipped(value, 1000) }, clipped(shortName(value), 120));
    return element("td", { className: "number" }, value === null ? "–" : format(value));
  }

  function show(given = rows) {
    const [column, sign] = order;
    rows = given.sort((a, b) => sign * ordered(a[column], b[column]));
    body.replaceChildren(
      ...rows.slice(0, MOST_ROWS).map((row) => element("tr", {}, ...row.map(cell))),
    );
    const note = rows.length
      ? `and ${count(rows.length - MOST_ROWS)} more`
      : "Nothing in this selection.";
    const last = element("td", { className: "quiet", colSpan: columns.length }, note);
    if (!rows.length || rows.length > MOST_ROWS) body.append(element("tr", {}, last));
  }

  onSort(table, (...chosen) => ((order = chosen), show()));
  return show;
}

function eventTable(data, section, events) {
  const show = liveTable($("table", section), [
    ["own", duration],
    ["total", duration],
    ["calls", count],
    ["size", size],
    ["name"],
  ]);
  const menu = $("select", section),
    present = new Set(data.totals.map((row) => row[1]));
  const kinds = ["kernel", "op", "mpi", "openmp", ...data.kind_names].filter((kind) =>
    present.delete(kind),
  );
  menu.append(
    ...kinds.map((kind) => element("option", { value: kind }, kind === "op" ? "operator" : kind)),
  );

  function draw() {
    const rows = new Map();
    const shorts = new Map();
    function add(full, calls, own, total, bytes) {
      if (!shorts.has(full)) shorts.set(full, shortName(full));
      const name = shorts.get(full);
      if (!rows.has(name)) rows.set(name, [null, null, 0, null, name]);
      const row = rows.get(name);
      [own, total, calls, bytes].forEach(
        (value, column) => value !== null && (row[column] += value),
      );
    }
    if (selection.range) {
      const wanted = data.kind_names.indexOf(menu.value);
      events.eachSelected((i) => {
        if (events.kind(i) === wanted)
          add(
            events.name(i),
            1,
            events.own[i],
            events.length[i],
            events.bytes[i] < 0 ? null : events.bytes[i],
          );
      });
    } else {
      for (const [rank, kind, ...figures] of data.totals)
        if (kind === menu.value && selection.hasRank(rank)) add(...figures);
    }
    show([...rows.values()]);
  }
  return (menu.onchange = draw);
}
