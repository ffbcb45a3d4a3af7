"""Draws a sheet's charts as SVG, which takes the page's colours and also stands alone."""

import math
from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from rungauge.reporting.sheet import FORMATS, Axis, Bars, Chart, Grid, Lines

_WIDTH = 620
_LETTER = 6.8  # A generous mean width.
_COLOURS = (
    *("#3f7fe0", "#e58a1f", "#2aa876", "#c45fc0", "#d9534f"),
    *("#2bb3c4", "#8d6e4f", "#8a7be0", "#a3a62a", "#7d8896"),
)
_QUIET = "var(--quiet,#5d6776)"
_LINE = "var(--line,#e1e5ea)"

Scale = Callable[[float], float]


def _tag(name: str, content: str = "", **attributes: object) -> Markup:
    listed = Markup().join(
        Markup(' {}="{}"').format(key.replace("_", "-"), round(v, 1) if type(v) is float else v)
        for key, v in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, listed, content)


def _text(text: str, x: float, y: float, anchor: str = "start", most: int = 90) -> Markup:
    shown = text if len(text) <= most else _tag("title", text) + text[: most - 1] + "…"
    return _tag("text", shown, x=float(x), y=y + 4.0, text_anchor=anchor, style=f"fill:{_QUIET}")


def _path(points: Sequence[tuple[float, float]], colour: str, style: str = "") -> Markup:
    route = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
    return _tag("path", d=route, style=f"fill:none;stroke:{colour};{style}")


def _ticks(values: Sequence[float], log: bool, from_zero: bool) -> list[float]:
    """Round values that enclose `values`."""
    low, high = min(values), max(values)
    if log:
        base = 2 if all(math.log2(value).is_integer() for value in (low, high)) else 10
        first, last = math.floor(math.log(low, base) + 1e-9), math.ceil(math.log(high, base) - 1e-9)
        stride = (last - first) // 8 + 1
        return [float(base) ** n for n in range(first, max(last, first + 1) + stride, stride)]
    low, high = (min(low, 0), max(high, 0)) if from_zero else (low, high)
    rough = (high - low or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [n * step for n in range(first, max(last, first + 1) + 1)]


def _round(values: Sequence[float], unit: str, log: bool, from_zero: bool) -> list[float]:
    """Long times are written in minutes or hours, so they are rounded in those."""
    longest = max(values) if unit in ("s", "min") and not log else 0
    factor = 3600 if longest >= 7200 else 60 if longest >= 600 else 1
    return [factor * tick for tick in _ticks([v / factor for v in values], log, from_zero)]


def _scale(ticks: Sequence[float], log: bool, start: float, end: float) -> Scale:
    warp: Scale = math.log if log else float
    low, high = warp(ticks[0]), warp(ticks[-1])
    return lambda value: (
        start + (end - start) * (warp(min(max(value, ticks[0]), ticks[-1])) - low) / (high - low)
    )


def _legend(colours: dict[str, str], top: float) -> tuple[list[Markup], float]:
    parts, x = [], 8.0
    for name, colour in colours.items():
        width = 26 + _LETTER * min(len(name), 90)
        if x > 8 and x + width > _WIDTH:
            x, top = 8.0, top + 17
        parts += [_tag("rect", x=x, y=top - 5, width=10, height=10, rx=2, style=f"fill:{colour}")]
        parts.append(_text(name, x + 14, top))
        x += width
    return parts, top + 12 if parts else top - 8


def _colours(names: Sequence[str]) -> dict[str, str]:
    return {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(dict.fromkeys(names))}


def _reading(unit: str, value: float, low: float | None, high: float | None) -> str:
    show = FORMATS[unit]
    return show(value) + ("" if low is None or high is None else f" ({show(low)} to {show(high)})")


def _across(axis: Axis, values: Sequence[float]) -> tuple[list[float], list[float]]:
    """The axis's ends, and the values to label: those that were tried, if they are few."""
    tried = sorted(set(values))
    if 1 < len(tried) <= 9 and (axis.log or tried[-1] - tried[0] <= 12):
        return [tried[0], tried[-1]], tried
    ticks = _round(tried, axis.unit, axis.log, from_zero=False)
    return ticks, ticks


def _lines(chart: Lines) -> tuple[list[Markup], float]:
    def fits(x: float, y: float) -> bool:
        return (x > 0 or not chart.x.log) and (y > 0 or not chart.y.log)

    drawn = [(s, [p for p in s.points if fits(p.x, p.y)]) for s in chart.series]
    if not (points := [point for _, own in drawn for point in own]):
        return [], 0
    top, bottom = 26, 226
    highest = max(point.y for point in points)
    reach = [min(p.high, highest * 1.25) for p in points if p.high is not None]
    rows = _round(
        [*(point.y for point in points), *reach], chart.y.unit, chart.y.log, from_zero=True
    )
    left = 14 + _LETTER * max(len(FORMATS[chart.y.unit](row)) for row in rows)
    ends, columns = _across(chart.x, [point.x for point in points])
    x, y = _scale(ends, chart.x.log, left + 12, _WIDTH - 34), _scale(rows, chart.y.log, bottom, top)
    parts = [
        _text(chart.y.title, 4, 8),
        _text(chart.x.title, (left + _WIDTH) / 2, bottom + 30, "middle"),
    ]
    for row in rows:
        parts.append(_path([(left, y(row)), (_WIDTH - 12, y(row))], _LINE))
        parts.append(_text(FORMATS[chart.y.unit](row), left - 6, y(row), "end"))
    parts += [_text(FORMATS[chart.x.unit](c), x(c), bottom + 13, "middle") for c in columns]
    colours = _colours([series.name for series, _ in drawn if series.style != "guide"])
    for series, own in drawn:
        colour, places = colours.setdefault(series.name, _QUIET), [(x(p.x), y(p.y)) for p in own]
        if own and series.style != "dots":
            dashed = "stroke-dasharray:4 4" if series.style == "guide" else "stroke-width:1.8"
            parts.append(_path(places, colour, dashed))
        if series.style == "guide":
            continue
        for p, (across, down) in zip(own, places, strict=True):
            if p.low is not None and p.high is not None:
                parts.append(_path([(across, y(p.low)), (across, y(p.high))], colour))
            reading = _reading(chart.y.unit, p.y, p.low, p.high)
            tip = f"{series.name}: {reading} at {FORMATS[chart.x.unit](p.x)}\n{p.note}".strip()
            radius = 3.2 if len(own) < 40 else 1.8
            parts.append(
                _tag("circle", _tag("title", tip), cx=across, cy=down, r=radius, fill=colour)
            )
    legend, height = _legend(colours, bottom + 50)
    return parts + legend, height


def _bars(chart: Bars) -> tuple[list[Markup], float]:
    if not (bars := chart.bars):
        return [], 0
    largest = 2 * max(abs(bar.value) for bar in bars) or math.inf
    ends = [max(-largest, min(e, largest)) for bar in bars for e in (bar.low, bar.high) if e]
    ticks = _round([*(bar.value for bar in bars), *ends], chart.unit, log=False, from_zero=True)
    left, bottom = 14 + _LETTER * min(max(len(bar.name) for bar in bars), 42), 6 + 22 * len(bars)
    x, show = _scale(ticks, False, left + 8, _WIDTH - 92), FORMATS[chart.unit]
    parts = [_path([(x(t), 2), (x(t), bottom)], _LINE if t else _QUIET) for t in ticks]
    stride = math.ceil(
        _LETTER * (max(len(show(t)) for t in ticks) + 1) / (x(ticks[1]) - x(ticks[0]))
    )
    parts += [_text(show(tick), x(tick), bottom + 10, "middle") for tick in ticks[::stride]]
    colours = _colours([bar.group for bar in bars])
    for index, bar in enumerate(bars):
        middle, (start, end) = 15 + 22 * index, sorted((x(0), x(bar.value)))
        tip = _tag("title", f"{bar.name}: {_reading(chart.unit, bar.value, bar.low, bar.high)}")
        box = {"x": start, "y": middle - 7, "width": max(end - start, 1.0), "height": 14}
        parts.append(_tag("rect", tip, fill=colours[bar.group], **box))
        if bar.low is not None and bar.high is not None:
            ink = "var(--ink,#1a1f27)"
            parts.append(_path([(x(bar.low), middle), (x(bar.high), middle)], ink))
            parts += [
                _path([(x(e), middle - 4), (x(e), middle + 4)], ink)
                for e in (bar.low, bar.high)
                if ticks[0] <= e <= ticks[-1]
            ]
        parts.append(_text(bar.name, left, middle, "end", 42))
        parts.append(_text(show(bar.value), _WIDTH - 4, middle, "end"))
    legend, height = _legend(colours if len(colours) > 1 else {}, bottom + 32)
    return parts + legend, height


def _cells(chart: Grid, left: float, wide: float, high: float) -> Iterator[Markup]:
    most, show = max(map(max, chart.values)), FORMATS[chart.unit]
    for r, (row, values) in enumerate(zip(chart.rows, chart.values, strict=True)):
        for c, (column, value) in enumerate(zip(chart.columns, values, strict=True)):
            if value:
                box = {"x": left + c * wide, "y": 20 + r * high, "width": wide, "height": high}
                tip = _tag("title", f"{row}, {column}: {show(value)}")
                shade = f"{0.12 + 0.5 * value / most:.2f}"
                yield _tag("rect", tip, fill=_COLOURS[0], fill_opacity=shade, **box)
                if wide > _LETTER * len(show(value)) and high > 14:
                    yield _text(show(value), box["x"] + wide / 2, box["y"] + high / 2, "middle")


def _grid(chart: Grid) -> tuple[list[Markup], float]:
    if not (chart.rows and chart.columns):
        return [], 0
    left = 14 + _LETTER * min(max(map(len, chart.rows)), 24)
    wide = min(64.0, (_WIDTH - left - 8) / len(chart.columns))
    high = min(26.0, 420 / len(chart.rows))
    frame = {
        "x": left,
        "y": 20,
        "width": wide * len(chart.columns),
        "height": high * len(chart.rows),
    }
    parts = [_tag("rect", "", style=f"fill:none;stroke:{_LINE}", **frame)]
    every = math.ceil(_LETTER * (max(map(len, chart.columns)) + 1) / wide)
    for c, name in list(enumerate(chart.columns))[::every]:
        parts.append(_text(name, left + (c + 0.5) * wide, 9, "middle"))
    for r, name in list(enumerate(chart.rows))[:: math.ceil(13 / high)]:
        parts.append(_text(name, left - 6, 20 + (r + 0.5) * high, "end", 24))
    return [*parts, *_cells(chart, left, wide, high)], frame["height"] + 24


def svg(chart: Chart) -> Markup:
    """Empty if the chart has nothing to draw."""
    match chart:
        case Lines():
            parts, height = _lines(chart)
        case Bars():
            parts, height = _bars(chart)
        case Grid():
            parts, height = _grid(chart)
    if not parts:
        return Markup()
    return _tag(
        "svg",
        Markup().join(parts),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {height:.0f}",
        role="img",
        aria_label=chart.title,
        style="font:11.5px system-ui,sans-serif;background:var(--card,#fff)",
    )
