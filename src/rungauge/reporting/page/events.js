// The run's events. A lane is one depth of one track: events in order, none overlapping another.

function eventsOf(data) {
  const { tracks, lanes: given, start, length, node, tree, kinds } = data.timeline;
  const lanes = Array.from(given.first, (first, i) => ({
    first,
    last: given.first[i + 1] ?? start.length,
    depth: given.depth[i],
    track: tracks[given.track[i]],
  }));
  const own = length.slice();
  lanes.forEach((lane, n) => {
    (lane.track.lanes ??= []).push(lane);
    if (!lane.depth || lane.track.device) return;
    for (let i = lane.first, parent = lanes[n - 1].first; i < lane.last; i++) {
      while (parent + 1 < lane.first && start[parent + 1] <= start[i]) parent++;
      own[parent] = Math.max(own[parent] - length[i], 0);
    }
  });
  const [from, to] = [0, 1].map(
    (edge) => (lane, bounds) => lowerBound(start, bounds[edge], lane.first, lane.last),
  );
  return {
    ...data.timeline,
    lanes,
    own,
    kind: (i) => kinds[node[i]],
    name: (i) => tree.names[tree.frame[node[i]]],
    laneOf: (i) => lanes[lowerBound(given.first, i + 1) - 1],
    eachSelected(visit, bounds = selection.bounds) {
      for (const lane of lanes.filter((lane) => selection.hasRank(lane.track.rank))) {
        for (let i = from(lane, bounds), last = to(lane, bounds); i < last; i++)
          visit(i, lane.track);
      }
    },
  };
}

// Tells the timeline which frames to `mark` as the text changes, and which event to `show` on Enter.
function searchEvents(section, events, { mark, from, show }) {
  const search = $("[type=search]", section),
    { start, length, node, tree } = events;
  let matches = null,
    current = -1;
  const eachMatch = (visit) =>
    events.eachSelected((i) => matches[tree.frame[node[i]]] && visit(i), [-Infinity, Infinity]);
  search.oninput = () => {
    const wanted = search.value.toLowerCase();
    let found = 0,
      total = 0;
    matches = wanted ? tree.names.map((name) => name.toLowerCase().includes(wanted)) : null;
    if (matches) eachMatch((i) => (found++, (total += length[i])));
    $(".matches", section).textContent = matches
      ? `${count(found)} found, ${duration(total)} in all`
      : "";
    current = -1;
    mark(matches);
  };
  search.onkeydown = (event) => {
    if (event.key !== "Enter" || !matches) return;
    const before = (a, b) => b < 0 || start[a] < start[b] || (start[a] === start[b] && a < b);
    let next = -1,
      first = -1;
    eachMatch((i) => {
      if (before(i, first)) first = i;
      if ((current < 0 ? start[i] >= from() : before(current, i)) && before(i, next)) next = i;
    });
    current = next < 0 ? first : next;
    if (current >= 0) show(current);
  };
}
