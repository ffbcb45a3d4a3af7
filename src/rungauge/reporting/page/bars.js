// Draws one row of the timeline.

const GUTTER = 190,
  ROW = 17;

const sums = new Map();
function runningSum(lengths) {
  let sum = 0;
  if (!sums.has(lengths))
    sums.set(
      lengths,
      lengths.map((value) => (sum += value) - value),
    );
  return sums.get(lengths);
}

// Thin events are drawn a pixel at a time, so a frame costs the same at any zoom. A pixel's bar
// is as tall as it is busy.
function drawRun(view, wide, context, y, starts, lengths, first, last, colourOf, nameOf) {
  const perPixel = (view[1] - view[0]) / wide;
  const x = (time) => GUTTER + (time - view[0]) / perPixel;
  const before = runningSum(lengths);
  let runFrom = 0,
    runTo = 0,
    runColour = null,
    runHeight = 0;
  const flush = () =>
    runColour &&
    box(context, runColour, runFrom, y + ROW - 1 - runHeight, runTo - runFrom, runHeight);
  for (
    let i = Math.max(first, lowerBound(starts, view[0], first, last) - 1);
    i < last && starts[i] < view[1];
    i++
  ) {
    const from = Math.max(x(starts[i]), GUTTER),
      to = Math.min(x(starts[i] + lengths[i]), GUTTER + wide);
    if (to < GUTTER) continue;
    if (to - from >= 2) {
      box(context, colourOf(i), from, y, to - from - 0.5, ROW - 1);
      caption(context, nameOf(i), from, y + ROW / 2, to - from);
      continue;
    }
    const pixel = Math.floor(from),
      next = lowerBound(starts, view[0] + (pixel + 1 - GUTTER) * perPixel, i + 1, last);
    const end = lengths[next - 1] < 2 * perPixel ? next : Math.max(next - 1, i + 1);
    let longest = i;
    for (let other = i + 1; other < Math.min(end, i + 8); other++)
      if (lengths[other] > lengths[longest]) longest = other;
    const busy = (before[end - 1] + lengths[end - 1] - before[i]) / perPixel;
    const colour = colourOf(longest),
      height = 4 + 4 * Math.min(Math.round(3 * busy), 3);
    if (pixel > runTo || colour !== runColour || height !== runHeight) {
      flush();
      [runFrom, runColour, runHeight] = [pixel, colour, height];
    }
    runTo = Math.max(pixel + 1, Math.min(to, pixel + 2));
    i = end - 1;
  }
  flush();
}
