// A board's score histogram with the band edges on it, and below it the bands by their players.
import { count, element, number, score } from "../common.js";

const BUCKETS = 60;
const HEIGHT = 190;
const STRIP = 22;

// Equal steps of the score's logarithm where a few players are far ahead, else equal steps of it.
export function axisFor(bands) {
  const filled = bands.filter((band) => band.players);
  const ends = filled.flatMap((band) => [Number(band.best_score), Number(band.worst_score)]);
  const [low, high] = [Math.min(...ends), Math.max(...ends) + 1];
  const median = [...ends].sort((a, b) => a - b)[ends.length >> 1];
  const isLog = filled.length > 1 && median - low < (high - low) / 10;
  const [squeeze, stretch] = isLog ? [Math.log1p, Math.expm1] : [(x) => x, (x) => x];
  const span = squeeze(high - low);
  const steps = Array.from({ length: BUCKETS - 1 }, (_, n) => Math.round(low + stretch((span * (n + 1)) / BUCKETS)));
  return {
    isLog,
    at: (value) => Math.min(Math.max(squeeze(Math.max(Number(value) - low, 0)) / span, 0), 1),
    bounds: [...new Set(steps)].filter((step) => step > low && step < high).map((step) => String(BigInt(step))),
  };
}

const svg = (name, attributes, ...children) => element(`svg:${name}`, attributes, ...children);
const percent = (share) => `${100 * share}%`;

export function drawHistogram(axis, buckets, bands, colorOf, format) {
  const [first, last] = [buckets[0], buckets.at(-1)];
  const places = buckets.map((bucket) => [axis.at(bucket.lowest_score), axis.at(Number(bucket.highest_score) + 1)]);
  const densities = buckets.map((bucket, n) => bucket.players / Math.max(places[n][1] - places[n][0], 1e-9));
  const tallest = Math.max(...densities);
  const parts = [];
  // Each bar is cut at the edges that cross it, and every piece takes its band's color.
  const ranges = bands
    .map((band, index) => ({ band, index, ends: [axis.at(band.best_score), axis.at(band.worst_score)].sort((a, b) => a - b) }))
    .filter(({ band }) => band.players)
    .sort((a, b) => a.ends[0] - b.ends[0] || a.ends[1] - b.ends[1]);
  ranges.forEach(({ band, index, ends }, place) => {
    const [from, to] = [place ? ends[0] : 0, ranges[place + 1]?.ends[0] ?? 1];
    buckets.forEach((bucket, n) => {
      const [left, right] = [Math.max(places[n][0], from), Math.min(places[n][1], to)];
      const height = Math.max((HEIGHT * densities[n]) / tallest, bucket.players ? 2 : 0);
      if (right > left && height) {
        const shape = { x: percent(left), width: percent(right - left), y: String(HEIGHT - height), height, fill: colorOf(band.nodes[0]) };
        parts.push(svg("rect", shape, svg("title", {}, describeBand(band, index, format))));
      }
    });
    if (place) parts.push(svg("line", { class: "edge", x1: percent(from), x2: percent(from), y2: HEIGHT }));
  });
  const labels = [0.25, 0.5, 0.75].map((share) => buckets[places.findIndex(([, right]) => right > share)]);
  for (const bucket of new Set(labels.filter((one) => one && one !== first && one !== last))) {
    const x = percent(axis.at(bucket.lowest_score));
    parts.push(svg("text", { x, y: HEIGHT + 16, "text-anchor": "middle" }, score(bucket.lowest_score, format)));
  }
  parts.push(
    svg("text", { y: HEIGHT + 16 }, score(first.lowest_score, format)),
    svg("text", { x: "100%", y: HEIGHT + 16, "text-anchor": "end" }, score(last.highest_score, format)),
  );
  const label = `Players by score, cut into ${count(bands.length, "band")}`;
  return svg("svg", { width: "100%", height: HEIGHT + 22, role: "img", "aria-label": label }, ...parts);
}

// With groups, a band is a run of groups, and its scores say nothing.
export function drawBands(bands, colorOf, { format, hasGroups }) {
  const total = bands.reduce((sum, band) => sum + band.players, 0);
  const isBestRight = !hasGroups && !bands.some((band) => BigInt(band.best_score) < BigInt(band.worst_score));
  const cells = bands.map((band, index) =>
    element(
      "div",
      { title: describeBand(band, index, format, hasGroups), style: { flexGrow: total ? band.players : 1 } },
      ...band.nodes.map((node) => element("span", { style: { background: colorOf(node), height: `${STRIP}px` } })),
    ),
  );
  return element("div", { class: "bands" }, ...(isBestRight ? cells.reverse() : cells));
}

function describeBand(band, index, format, hasGroups) {
  const scores = hasGroups ? "" : `${score(band.best_score, format)} to ${score(band.worst_score, format)}, `;
  return `Band ${index}: ${number(band.players)} players, ${scores}on ${band.nodes.join(" and ")}`;
}
