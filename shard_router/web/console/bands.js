// Where a live board lies: its bands as a chart, and each node's share.
import { boardPath, call, count, element, number, say, userText } from "../common.js";
import { axisFor, drawBands, drawHistogram } from "./chart.js";
import { badge, card, problemLine, summary, Table, withId } from "./parts.js";
import { POLL_DEADLINE_SECONDS } from "./scope.js";

// The share of writes is over this many readings of the status.
const WRITE_WINDOW = 10;
const COLORS = ["#3b82d6", "#e69f00", "#16a37f", "#cc6ba7", "#d5603a", "#7c6fd6", "#56b4e9", "#8a9a2b"];

export const colorsOf = (nodes) => (node) => {
  const index = nodes.findIndex(({ name }) => name === node);
  return COLORS[index] ?? `hsl(${(index * 137) % 360} 50% 55%)`;
};
const boardIn = (status, ref) => status.boards.find((one) => Object.keys(ref).every((key) => one.ref[key] === ref[key]));

export function bandsCard(scope, { status, format, ref }) {
  const [figures, problem] = [element("div", {}, summary("Loading…")), problemLine()];
  const drawing = scope.action(problem, { onError: () => figures.classList.add("old") });
  let drawn;

  async function draw(board, colorOf, signal) {
    if (board && !board.available) return [summary("This board cannot be read just now.")];
    if (!board?.players) return [summary("Nobody is on this board yet.")];
    const { bands, players } = board;
    const strip = drawBands(bands, colorOf, { format, hasGroups: format.has_groups });
    if (format.has_groups) return [summary(`${count(players, "standing")} in ${count(bands.length, "band")}, by group. Each color is a node.`), strip];
    const axis = axisFor(bands);
    const query = { period: ref.period, region: ref.region, bounds: axis.bounds };
    const { buckets } = await call(`${boardPath(ref.leaderboard)}/distribution`, { query, signal, seconds: POLL_DEADLINE_SECONDS });
    return [
      summary(
        `${count(players, "player")} in ${count(bands.length, "band")}, by score${axis.isLog ? " on a log scale" : ""}.`,
        " Each line is a band's edge, and each color is a node.",
      ),
      buckets.length > 0 && drawHistogram(axis, buckets, bands, colorOf, format),
      summary("The same bands, each as wide as its number of players, with a row for each copy."),
      strip,
    ];
  }

  status.listen(figures, (latest) => {
    const board = boardIn(latest, ref);
    const state = JSON.stringify([board ?? null, latest.nodes.map(({ name }) => name)]);
    if (state === drawn || drawing.isRunning) return;
    drawing.run(async (signal) => {
      say(figures, ...(await draw(board, colorsOf(latest.nodes), signal)));
      drawn = state;
    });
  });
  return withId("bands", card("Bands", figures, problem));
}

export function nodesCard({ status, ref }) {
  const megabytes = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} MB`;
  function meter([share, text], color) {
    const fill = element("span", { style: { width: `${100 * Math.min(share || 0, 1)}%`, background: color } });
    return [element("span", { class: "meter" }, fill), text];
  }
  const swatch = (color) => element("span", { class: "swatch", style: { background: color } });
  const table = new Table([
    ["Node", ({ name, color, state }) => [swatch(color), userText(name), state && badge(state, "bad")], "name heading"],
    ["Memory", ({ memory, color }) => meter(memory, color)],
    ["Its players", ({ players, color }) => meter(players, color)],
    ["Its writes", ({ writes, color }) => meter(writes, color)],
    ["Lag", ({ lag }) => lag, "number"],
  ]);
  const noteWrites = writeCounter();

  status.listen(table.element, (latest) => {
    const { nodes } = latest;
    const board = boardIn(latest, ref);
    const shares = new Map((board?.shares ?? []).map((share) => [share.node, share]));
    const written = noteWrites(shares);
    const allWritten = sum([...written.values()]);
    const allMemory = sum(nodes.map((node) => Number(node.memory_bytes)));
    const allPlayers = board?.players || sum([...shares.values()].map((share) => share.players ?? 0));
    const unknown = [0, "unknown"];
    const row = (node) => {
      const [share, limit] = [shares.get(node.name), Number(node.memory_limit_bytes)];
      const [players, writes] = [share ? share.players : 0, (written.get(node.name) ?? 0) / allWritten];
      const memory = megabytes(node.memory_bytes) + (limit ? ` of ${megabytes(limit)}` : "");
      return {
        name: node.zone ? `${node.name} (${node.zone})` : node.name,
        color: colorsOf(nodes)(node.name),
        state: !node.up ? "down" : share && !share.serving ? "loading" : node.draining && "draining",
        memory: node.up ? [node.memory_bytes / (limit || allMemory), memory] : unknown,
        players: players == null ? unknown : [players / allPlayers, number(players)],
        writes: [writes, allWritten ? `${Math.round(100 * writes)}%` : "none"],
        lag: share?.serving ? number(share.lag_batches) : "–",
      };
    };
    table.show(nodes.map(row));
  });
  return withId("nodes", card("Nodes", table.element));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

// Takes each reading's shares, and gives each node's recent writes.
function writeCounter() {
  let readings = [];
  return (shares) => {
    const serving = [...shares.values()].filter((share) => share.serving);
    const counts = new Map(serving.map((share) => [share.node, Number(share.keys_written)]));
    const last = readings.at(-1);
    // The counts start again whenever a node loads the board.
    const goesOn = last?.size === counts.size && [...counts].every(([node, written]) => written >= last.get(node));
    readings = [...(goesOn ? readings.slice(-WRITE_WINDOW) : []), counts];
    return new Map([...counts].map(([node, written]) => [node, written - readings[0].get(node)]));
  };
}
