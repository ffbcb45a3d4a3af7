// Flame graphs, plain, inverted and differential, and the table of their functions.

// Merges paths by their frames' names and files. `sides` are [tree, weights] pairs: this, and what
// it is compared with.
function flameTree(sides, inverted) {
  const make = (name, file, parent) => ({
    name,
    file,
    parent,
    depth: parent ? parent.depth + 1 : 0,
    total: [0, 0],
    own: [0, 0],
    children: new Map(),
  });
  const root = make("all", "", null);
  sides.forEach(([tree, weights], side) => {
    const keys = tree.names.map(
      (name, frame) => `${name}\0${tree.files[frame].replace(/.*\//s, "")}`,
    );
    function child(parent, node) {
      const frame = tree.frame[node];
      if (!parent.children.has(keys[frame]))
        parent.children.set(keys[frame], make(tree.names[frame], tree.files[frame], parent));
      return parent.children.get(keys[frame]);
    }
    const made = [],
      find = (node) => (node < 0 ? root : (made[node] ??= child(find(tree.parent[node]), node)));
    weights.forEach((weight, node) => {
      if (!weight) return;
      let end = inverted ? root : find(node);
      if (inverted) for (let at = node; at >= 0; at = tree.parent[at]) end = child(end, at);
      end.own[side] += weight;
      for (let at = end; at; at = at.parent) at.total[side] += weight;
    });
  });
  // A frame is as wide as on whichever side it takes longer, so that what vanished shows too.
  (function measure(frame) {
    frame.width = Math.max(...frame.own);
    for (const child of frame.children.values()) frame.width += measure(child);
    return frame.width;
  })(root);
  return root;
}

// A row for each function: own time, total time, name and file.
function functionRows(tree, weights) {
  const own = new Float64Array(tree.names.length),
    total = own.slice(),
    counted = own.slice().fill(-1);
  weights.forEach((weight, node) => {
    own[tree.frame[node]] += weight;
    for (let at = node; weight && at >= 0; at = tree.parent[at]) {
      if (counted[tree.frame[at]] !== node) total[tree.frame[at]] += weight;
      counted[tree.frame[at]] = node;
    }
  });
  return tree.names
    .map((name, f) => [own[f], total[f], name, tree.files[f].replace(/.*\//s, "")])
    .filter((row) => row[1]);
}

function flameSources(data, events) {
  const sampled = data.profiles.map((profile) => ({
    ...profile,
    weigh(bounds) {
      const weights = new Float64Array(profile.tree.frame.length);
      profile.time.forEach((time, i) => {
        const within = time === -1 || (time >= bounds[0] && time < bounds[1]);
        if (within && selection.hasRank(profile.rank[i]))
          weights[profile.node[i]] += profile.weight[i];
      });
      return weights;
    },
  }));
  const traced = (name, title, wanted) =>
    events?.tracks.some(wanted) && {
      name,
      title,
      tree: events.tree,
      weigh(bounds) {
        const weights = new Float64Array(events.tree.frame.length);
        events.eachSelected(
          (i, track) => wanted(track) && (weights[events.node[i]] += events.own[i]),
          bounds,
        );
        return weights;
      },
    };
  const others = [
    traced("host", "Host events", (t) => t.thread),
    traced("device", "Device time, by what launched it", (t) => t.device),
  ];
  return [...sampled, ...others.filter(Boolean)];
}

function flame(data, section, events) {
  const ROW = 18,
    canvas = $("canvas", section),
    sources = flameSources(data, events);
  const [menu, inverted, against, search] = [
    ".profile",
    ".inverted",
    ".against",
    "[type=search]",
  ].map((name) => $(name, section));
  const table = liveTable($("#functions table"), [
    ["own", duration],
    ["total", duration],
    ["function"],
    ["file"],
  ]);
  let root,
    focus,
    boxes = [],
    compared = false;
  menu.append(...sources.map((source) => element("option", { value: source.name }, source.title)));
  const [plain, toFirst, toRest] = [
    "Not differential",
    "Against run A",
    "Against the rest of the run",
  ].map((text) => element("option", {}, text));
  against.append(plain, toFirst, toRest);

  function colour(frame) {
    if (search.value)
      return frame.name.toLowerCase().includes(search.value.toLowerCase()) ? "#e58be0" : "#c4cad3";
    if (compared) {
      const change = (frame.total[0] - frame.total[1]) / Math.max(...frame.total);
      return `hsl(${change > 0 ? 6 : 215} ${Math.min(160 * Math.abs(change), 85)}% ${82 - 18 * Math.abs(change)}%)`;
    }
    const library =
      !frame.file || /(site|dist)-packages\/|\/lib(64)?\/|^<|^torch\/|\.so/.test(frame.file);
    return `hsl(${(library ? 195 : 24) + (hashOf(frame.name) % 24)} ${library ? 45 : 85}% 72%)`;
  }

  function place(frame, x, width) {
    boxes.push({ frame, x, width });
    for (const child of [...frame.children.values()].sort((a, b) => b.width - a.width)) {
      const share = (width * child.width) / frame.width;
      if (share >= 1) place(child, x, share);
      x += share;
    }
  }

  function draw() {
    boxes = [];
    for (let above = focus.parent; above; above = above.parent)
      boxes.push({ frame: above, x: 0, width: canvas.clientWidth });
    place(focus, 0, canvas.clientWidth);
    const [context] = surface(
      canvas,
      ROW * (1 + boxes.reduce((deepest, { frame }) => Math.max(deepest, frame.depth), 0)),
    );
    for (const { frame, x, width } of boxes) {
      box(context, colour(frame), x, frame.depth * ROW, Math.max(width - 1, 0.6), ROW - 1);
      caption(
        context,
        frame.parent ? shortName(frame.name) : `all: ${duration(frame.total[0])}`,
        x,
        (frame.depth + 0.5) * ROW,
        width,
      );
    }
    section.dataset.focus = focus.name;
  }

  function rebuild() {
    const source = sources[menu.selectedIndex],
      weights = source.weigh(selection.bounds),
      baseline = data.baseline[source.name];
    toFirst.hidden = !baseline;
    toFirst.disabled = !baseline || !!selection.range || selection.rank !== null;
    toRest.disabled = !selection.range;
    if (against.selectedOptions[0].disabled) plain.selected = true;
    const sides = [[source.tree, weights]];
    if (toFirst.selected) sides.push([baseline.tree, baseline.weight]);
    if (toRest.selected) {
      const [from, to] = selection.range,
        whole = [Math.min(from, selection.window[0]), Math.max(to, selection.window[1])];
      // As much of the rest as has the same number of steps, or else the same length.
      const steps = selection.steps && selection.steps[1] - selection.steps[0] + 1;
      const others =
        steps && meanSteps(data).reduce((sum, row) => sum + row.steady * row.count, 0) - steps;
      const scale = steps
        ? steps / Math.max(others, 1)
        : (to - from) / Math.max(whole[1] - whole[0] - (to - from), 1);
      sides.push([
        source.tree,
        source.weigh(whole).map((weight, node) => (weight - weights[node]) * scale),
      ]);
    }
    compared = sides.length > 1;
    focus = root = flameTree(sides, inverted.checked);
    $(".note", section).textContent =
      (compared ? "Red takes longer here, and blue less. " : "") +
      (source.slice > 1 ? `Samples are summed in slices of ${duration(source.slice)}.` : "");
    table(functionRows(source.tree, weights));
    draw();
  }

  const frameAt = (x, y) =>
    boxes.find((b) => b.frame.depth === Math.floor(y / ROW) && x >= b.x && x < b.x + b.width)
      ?.frame;
  explain(canvas, (x, y) => {
    const frame = frameAt(x, y),
      [now, before] = frame?.total ?? [];
    return (
      frame && [
        frame.name,
        frame.file,
        `${duration(now)}, ${percent(now / root.total[0])} of all`,
        compared &&
          `${duration(before)} on the other side: ${now > before ? "+" : "−"}${duration(Math.abs(now - before))}`,
      ]
    );
  });
  canvas.onclick = (event) => ((focus = frameAt(event.offsetX, event.offsetY) ?? focus), draw());
  search.oninput = draw;
  toFirst.selected = sources[0].name in data.baseline;
  return (menu.onchange = inverted.onchange = against.onchange = rebuild);
}
