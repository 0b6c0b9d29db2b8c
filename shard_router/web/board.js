import { $, askForKey, boardPath, call, count, element, needsKey, number, playerPath, request, say, score } from "./common.js";

const PAGE = 25;
const PAST_PERIODS = 12;
const KINDS = { all: "All time", daily: "Today", weekly: "This week", monthly: "This month", season: "This season", round: "Latest round" };
const MOVES = { MOVE_UP: "▲ up", MOVE_DOWN: "▼ down" };

const leaderboard = decodeURIComponent(location.pathname.split("/").pop());
const path = boardPath(leaderboard);
let format;
// What is on show. Whatever was loading for an earlier view is aborted.
let view = { abort: new AbortController() };

const chosenBoard = () => ({ period: $("period").value, region: $("region").value });
const chosen = () => ({ ...chosenBoard(), ...($("totals").checked ? { group_totals: true } : { group: $("group").value }) });

function row(entry) {
  const name = entry.display_name || entry.player_id || "(erased)";
  const isFound = view.player && entry.player_id === view.player;
  return element(
    "tr",
    { "aria-current": isFound && "true", "data-player": entry.player_id },
    element("td", { class: "number rank" }, number(entry.rank)),
    element(
      "td",
      { class: "wide" },
      element("bdi", { title: entry.player_id }, name),
      entry.tier && element("span", { class: "tier" }, entry.tier),
      MOVES[entry.move] && element("span", { class: "tier" }, MOVES[entry.move]),
    ),
    element("td", { class: "number" }, element("span", { class: "score" }, entry.unscored ? "–" : score(entry.score, format))),
  );
}

function showState(state, look = state.toLowerCase()) {
  $("state").textContent = state;
  $("state").className = `badge ${look}`;
}

function describe(board, isLive) {
  const when = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  showState(board.stale ? "Stale" : board.frozen ? "Frozen" : isLive ? "Live" : "Paused");
  $("who").textContent = board.ref.group_totals ? "Group" : "Player";
  $("about").textContent = [
    count(board.total_players, board.ref.group_totals ? "group" : "player"),
    board.division,
    board.ref.period !== "all" && board.ref.period,
    board.stale && `as of ${when(board.as_of)}`,
    board.frozen ? "final results" : board.ends_at && `ends ${when(board.ends_at)}`,
  ].filter(Boolean).join(" · ");
}

function begin(player) {
  view.abort.abort();
  view = { abort: new AbortController(), player };
  say($("found"), "");
  say($("problem"), "");
  const address = new URLSearchParams(Object.entries({ ...chosen(), player }).filter(([, value]) => value));
  history.replaceState(null, "", `?${address}`);
  return view.abort.signal;
}

function showButtons(isLive) {
  $("to-top").hidden = isLive;
  $("earlier").hidden = !view.before;
  $("more").hidden = !view.after && !(isLive && $("entries").children.length === PAGE);
}

function fail(error) {
  if (needsKey(error)) return askForKey(error);
  if (error.name === "AbortError") return;
  say($("problem"), error.message);
  // Whatever failed has ended the watch.
  if ($("state").textContent === "Live") showState("Paused");
  showButtons(false);
}

async function watchTop() {
  const signal = begin();
  if (format.needs_group && !$("group").value && !$("totals").checked) {
    $("entries").replaceChildren();
    return say($("found"), "Choose a group.");
  }
  while (!signal.aborted) {
    try {
      const response = await request(`${path}/watch`, { query: { ...chosen(), limit: PAGE }, signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let text = "", part; !(part = await reader.read()).done; ) {
        const events = (text + part.value).split("\n\n");
        text = events.pop();
        for (const event of events.filter((one) => one.startsWith("data: "))) {
          const { board, entries } = JSON.parse(event.slice("data: ".length));
          say($("problem"), "");
          $("entries").replaceChildren(...entries.map(row));
          describe(board, true);
          showButtons(true);
        }
      }
    } catch (error) {
      fail(error);
      if (error.code < 429) return;
    }
    if (signal.aborted) return;
    showState("Reconnecting", "stale");
    await new Promise((resume) => setTimeout(resume, 2000));
  }
}

async function find(player) {
  const signal = begin(player);
  // In a league, the player's own cohort is the one to show, and all of it.
  const query = format.divisions.length ? { ...chosenBoard(), neighbors: 100 } : { ...chosen(), neighbors: 5 };
  const reply = await call(playerPath(path, "rank", player), { query, signal });
  const { entry } = reply;
  if (reply.board.division) $("group").value = reply.board.ref.group;
  const share = entry && `top ${Math.max(entry.top_percent, 0.1).toFixed(1)}%`;
  say(
    $("found"),
    entry
      ? [`${entry.display_name || player} is ranked ${number(entry.rank)}`, share, entry.tier].filter(Boolean).join(" · ")
      : `${player} is not on this board.`,
  );
  Object.assign(view, { before: reply.previous_page_token, after: reply.next_page_token });
  $("entries").replaceChildren(...reply.window.map(row));
  describe(reply.board, false);
  showButtons(false);
}

// Going past the live top pauses it, so that the rows do not move under the reader.
async function extend(side) {
  if (view.isLoading) return;
  const fromTop = !view.player && view.after === undefined;
  if (fromTop) begin();
  const mine = Object.assign(view, { isLoading: true });
  try {
    const query = { ...chosen(), limit: fromTop ? 2 * PAGE : PAGE, page_token: mine[side] };
    const page = await call(`${path}/top`, { query, signal: mine.abort.signal });
    if (fromTop) $("entries").replaceChildren();
    const shown = new Set([...$("entries").children].map((one) => one.dataset.player));
    const rows = page.entries.filter((entry) => !shown.has(entry.player_id)).map(row);
    side === "after" ? $("entries").append(...rows) : $("entries").prepend(...rows);
    mine[side] = side === "after" ? page.next_page_token : page.previous_page_token;
    describe(page.board, false);
    showButtons(false);
  } finally {
    mine.isLoading = false;
  }
}

async function offerPeriods() {
  const boards = format.periods.map((period) => ({ leaderboard, period }));
  for (const board of boards) $("period").append(new Option(KINDS[board.period], board.period));
  // Anyone's standings name the periods that there have been.
  for (const board of boards.filter(({ period }) => period !== "all")) {
    const group = format.needs_group ? "-" : "";
    const body = { player_id: "-", boards: [{ ...board, group }], earlier_periods: PAST_PERIODS };
    const { results } = await call("v1/ranks", { body }).catch(() => ({ results: [] }));
    // A group's size does not tell whether anyone played.
    const played = results.slice(1).filter((result) => result.board.total_players || group);
    for (const { board: { ref } } of played) $("period").append(new Option(ref.period, ref.period));
  }
}

// The field takes any group, and suggests some.
async function offerGroups(asked) {
  const { groups } = await call(`${path}/groups`, { query: chosenBoard() }).catch(() => ({ groups: [] }));
  const names = groups.map(({ ref }) => ref.group).sort();
  $("groups").replaceChildren(...names.map((name) => new Option(name)));
  $("group").value = asked.get("group") ?? (format.needs_group ? (names[0] ?? "") : "");
  $("group").placeholder = format.needs_group ? "" : "Everyone";
  $("totals").checked = format.group_totals && asked.has("group_totals");
  $("group-field").hidden = false;
  $("totals-field").hidden = !format.group_totals;
  $("group").onchange = $("totals").onchange = () => watchTop().catch(fail);
}

async function start() {
  $("title").textContent = document.title = leaderboard;
  format = await call(`${path}/format`);
  await offerPeriods();
  $("region").append(...format.regions.map((region) => new Option(region, region)));
  const asked = new URLSearchParams(location.search);
  for (const name of ["period", "region"]) {
    const value = asked.get(name);
    if (value && ![...$(name).options].some((option) => option.value === value)) $(name).append(new Option(value, value));
    if (value) $(name).value = value;
    $(`${name}-field`).hidden = $(name).options.length < 2;
    $(name).onchange = () => (view.player ? find(view.player) : watchTop()).catch(fail);
  }
  if (format.has_groups) await offerGroups(asked);
  $("search").onsubmit = (event) => {
    event.preventDefault();
    find($("player").value).catch(fail);
  };
  $("to-top").onclick = () => {
    $("player").focus();
    watchTop();
  };
  $("earlier").onclick = () => extend("before").catch(fail);
  $("more").onclick = () => extend("after").catch(fail);
  // Once the reader has asked for more, scrolling to the end brings the rest.
  new IntersectionObserver(([end]) => end.isIntersecting && view.after && scrollY && extend("after").catch(fail)).observe($("more"));
  $("main").hidden = false;
  $("player").value = asked.get("player") ?? "";
  await ($("player").value ? find($("player").value) : watchTop());
}

start().catch(fail);
