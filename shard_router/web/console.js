import { axisFor, drawBands, drawHistogram } from "./chart.js";
import { $, admin, askForKey, boardPath, call, count, element, needsKey, number, say } from "./common.js";
import { setUpPlayer } from "./player.js";

const REFRESH_MILLISECONDS = 1000;
// The share of writes is over this many refreshes.
const WRITE_WINDOW = 10;
const GROUPINGS = ["GROUPING_BESIDE_GLOBAL", "GROUPING_ONLY"];
const COLORS = ["#3b82d6", "#e69f00", "#16a37f", "#cc6ba7", "#d5603a", "#7c6fd6", "#56b4e9", "#8a9a2b"];

const leaderboards = new Map();
let status;
let board;
let writes = [];
let refreshProblem = "";

const nameOf = ({ period, region }) => (region ? `${period} · ${region}` : period);
const colorOf = (node) => {
  const index = status.nodes.findIndex(({ name }) => name === node);
  return COLORS[index] ?? `hsl(${(index * 137) % 360} 50% 55%)`;
};
const chosen = () => {
  const leaderboard = $("leaderboard").value;
  const { decimals = 0, league, grouping } = leaderboards.get(leaderboard) ?? {};
  return { ref: board?.ref ?? { leaderboard }, decimals, hasGroups: Boolean(league) || GROUPINGS.includes(grouping) };
};

async function attempt(work) {
  say($("problem"), "");
  await work().catch((error) => say($("problem"), error.message));
}

function meter(share, text, color) {
  const fill = element("span", { style: { width: `${100 * Math.min(share || 0, 1)}%`, background: color } });
  return element("td", {}, element("span", { class: "meter" }, fill), text);
}

function showService() {
  const { cluster } = status;
  const facts = cluster
    ? [
        cluster.leader ? `leader ${cluster.leader}` : "no leader",
        count(cluster.routers.length, "router"),
        cluster.zookeeper_up ? "ZooKeeper up" : "ZooKeeper down",
        cluster.ledger_servers_up.every(Boolean) ? "ledger up" : "ledger down",
      ]
    : ["one process is router and leader"];
  const badge = element("span", { class: `badge ${status.ready ? "live" : "stale"}` }, status.ready ? "Ready" : "Not ready");
  $("service").replaceChildren(badge, " ", [status.version, ...facts].join(" · "));
  const running = status.running_work.map(({ name, step, done, total }) =>
    element("li", {}, step ? `${name}: ${step} ` : name, Number(total) > 0 && element("progress", { max: total, value: done })),
  );
  const failing = status.failing_work.map((why) => element("li", { class: "problem" }, why));
  const items = [...running, ...failing];
  $("work").replaceChildren(...(items.length ? items : [element("li", { class: "summary" }, "Nothing is running.")]));
}

function playersOn(bands, node) {
  return bands.reduce((sum, band) => sum + (band.nodes.includes(node) ? band.players : 0), 0);
}

function showNodes() {
  const shares = new Map((board?.shares ?? []).map((share) => [share.node, share]));
  const counts = new Map([...shares].map(([node, share]) => [node, Number(share.keys_written)]));
  // The counts start again with each generation.
  if ([...counts].some(([node, written]) => written < writes.at(-1)?.get(node))) writes = [];
  writes = [...writes.slice(-WRITE_WINDOW), counts];
  const written = (node) => (counts.get(node) ?? 0) - (writes[0].get(node) ?? 0);
  const allWritten = [...counts.keys()].reduce((sum, node) => sum + written(node), 0);
  const allMemory = status.nodes.reduce((sum, node) => sum + Number(node.memory_bytes), 0);
  const megabytes = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} MB`;

  const row = (node) => {
    const [color, share, limit] = [colorOf(node.name), shares.get(node.name), Number(node.memory_limit_bytes)];
    const players = playersOn(board?.bands ?? [], node.name);
    const state = !node.up ? "down" : share && !share.serving ? "loading" : node.draining && "draining";
    return element(
      "tr",
      {},
      element(
        "td",
        { title: node.problem || node.address },
        element("span", { class: "swatch", style: { background: color } }),
        node.zone ? `${node.name} (${node.zone})` : node.name,
        state && element("span", { class: "tier problem" }, state),
      ),
      meter(node.memory_bytes / (limit || allMemory), megabytes(node.memory_bytes) + (limit ? ` of ${megabytes(limit)}` : ""), color),
      meter(players / board?.players, number(players), color),
      meter(written(node.name) / allWritten, allWritten ? `${Math.round((100 * written(node.name)) / allWritten)}%` : "none", color),
      element("td", { class: "number" }, share?.serving ? number(share.lag_batches) : "–"),
    );
  };
  $("nodes").replaceChildren(...status.nodes.map(row));
}

async function showBoard() {
  const { ref, decimals, hasGroups } = chosen();
  const query = { period: ref.period ?? "", region: ref.region ?? "" };
  $("board-page").href = `boards/${encodeURIComponent(ref.leaderboard)}?${new URLSearchParams(query)}`;
  if (!board?.players) {
    const why = !leaderboards.size ? "There is no leaderboard yet: run `rankband create NAME`." : "Nobody is on a live board yet.";
    $("board-about").textContent = board && !board.available ? "This board cannot be read just now." : why;
    $("chart").replaceChildren();
    return;
  }
  const { bands, players } = board;
  if (hasGroups) {
    $("board-about").textContent = `${count(players, "standing")} in ${count(bands.length, "band")}, by group. Each color is a node.`;
    return $("chart").replaceChildren(drawBands(bands, colorOf, { hasGroups }));
  }
  const axis = axisFor(bands);
  const { buckets } = await call(`${boardPath(ref.leaderboard)}/distribution`, { query: { ...query, bounds: axis.bounds } });
  $("board-about").textContent =
    `${count(players, "player")} in ${count(bands.length, "band")}, by score${axis.isLog ? " on a log scale" : ""}.` +
    " Each line is a band's edge, and each color is a node.";
  $("chart").replaceChildren(
    buckets.length ? drawHistogram(axis, buckets, bands, colorOf, decimals) : "",
    element("p", { class: "summary" }, "The same bands, each as wide as its number of players, with a row for each copy."),
    drawBands(bands, colorOf, { decimals }),
  );
}

function offer(select, names) {
  if (JSON.stringify([...select.options].map((option) => option.value)) === JSON.stringify(names)) return;
  const held = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  if (names.includes(held)) select.value = held;
}

async function listLeaderboards() {
  const found = [];
  let page = {};
  do {
    page = await admin("ListLeaderboards", { page_token: page.next_page_token });
    found.push(...page.leaderboards);
  } while (page.next_page_token);
  leaderboards.clear();
  for (const rules of found) leaderboards.set(rules.id, rules);
  offer($("leaderboard"), [...leaderboards.keys()]);
}

async function refresh() {
  if (!leaderboards.size) await listLeaderboards();
  status = await admin("GetStatus", { leaderboard: $("leaderboard").value });
  offer($("board"), status.boards.map(({ ref }) => nameOf(ref)));
  board = status.boards.find(({ ref }) => nameOf(ref) === $("board").value);
  $("main").hidden = false;
  showService();
  showNodes();
  await showBoard();
}

async function keepRefreshing() {
  try {
    if (!document.hidden || !status) await refresh();
    if ($("problem").textContent === refreshProblem) say($("problem"), "");
  } catch (error) {
    if (needsKey(error)) return askForKey(error);
    if (error.code === 404) leaderboards.clear();
    say($("problem"), (refreshProblem = error.message));
  }
  setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
}

async function rebalance(dry_run) {
  const { ref, ...rules } = chosen();
  $("start").hidden = true;
  $("plan").replaceChildren(dry_run ? "Planning…" : "Moving…");
  const body = { board: ref, bands: Number($("bands").value), now: true, dry_run };
  const { before, after } = await admin("Rebalance", body).finally(() => $("plan").replaceChildren());
  const fullest = (bands) => number(Math.max(...status.nodes.map(({ name }) => playersOn(bands, name))));
  const summary = `${count(before.length, "band")} to ${after.length}. The fullest node: ${fullest(before)} players to ${fullest(after)}.`;
  $("plan").replaceChildren(element("p", {}, `${dry_run ? "It would go" : "It went"} from ${summary}`), drawBands(after, colorOf, rules));
  $("start").hidden = !dry_run || JSON.stringify(ref) !== JSON.stringify(chosen().ref);
}

const clearPlayer = setUpPlayer(chosen, attempt);
$("leaderboard").onfocus = () => attempt(listLeaderboards);
$("leaderboard").onchange = $("board").onchange = () => {
  writes = [];
  clearPlayer();
  $("start").hidden = true;
  $("plan").replaceChildren();
  attempt(refresh);
};
$("bands").oninput = () => ($("start").hidden = true);
$("rebalance").onsubmit = (event) => {
  event.preventDefault();
  attempt(() => rebalance(true));
};
$("start").onclick = () => attempt(() => rebalance(false));
keepRefreshing();
