// A board's top, its groups or cohorts, and once it is frozen its results.
import { boardPath, call, count, element, moment, number, periodName, say, score, userText } from "../common.js";
import { badge, card, field, form, paged, playerLink, problemLine, select, summary, Table, withId } from "./parts.js";
import { go, link, POLL_DEADLINE_SECONDS } from "./scope.js";

const PAGE = 20;
const MOVES = new Map([
  ["MOVE_UP", ["▲ up", "good"]],
  ["MOVE_DOWN", ["▼ down", "bad"]],
]);

// The columns for items that have an `entry`.
function entryColumns({ address, format, ref }, areGroups) {
  const name = (entry) => (areGroups ? link({ ...address, totals: "", group: entry.player_id }, userText(entry.player_id)) : playerLink(ref, entry));
  const subscore = (text) => format.has_subscore && element("span", { class: "subscore" }, text);
  const note = ({ move, tier }) => (MOVES.has(move) ? badge(...MOVES.get(move)) : tier && badge(userText(tier)));
  return [
    ["Rank", ({ entry }) => number(entry.rank), "number"],
    [areGroups ? "Group" : "Player", ({ entry }) => [name(entry), note(entry)], "wide name"],
    [
      element("span", {}, "Score", subscore("Subscore")),
      ({ entry }) => (entry.unscored ? "–" : [score(entry.score, format), subscore(number(entry.subscore))]),
      "number",
    ],
  ];
}

function describe(board, noun, format) {
  const time = (at) => moment(at, { timeZone: format.time_zone });
  const state = board.stale ? badge("Stale", "bad") : board.frozen ? badge("Frozen", "frozen") : badge("Live", "live");
  const facts = [
    periodName(board.ref.period),
    count(board.total_players, noun),
    board.frozen && `revision ${board.revision}`,
    board.stale && `as of ${time(board.as_of)}`,
    board.ends_at && `${board.frozen ? "ended" : "ends"} ${time(board.ends_at)}`,
  ];
  return [state, " ", facts.filter(Boolean).join(" · "), board.division && " · division ", board.division && userText(board.division)];
}

export function topCard(scope, context, onBoard) {
  const { address, format, ref } = context;
  const { group, totals } = address;
  const table = new Table(entryColumns(context, totals), { empty: "Nobody is here.", stacks: false });
  const [about, problem] = [summary(), problemLine()];
  const figures = element("div", {}, about, table.element);
  let offset = 0;

  const askNow = scope.poll({ problem, figures }, async (signal) => {
    const query = { period: ref.period, region: ref.region, group, group_totals: Boolean(totals), limit: PAGE, offset };
    const { board, entries } = await call(`${boardPath(ref.leaderboard)}/top`, { query, signal, seconds: POLL_DEADLINE_SECONDS });
    say(about, ...describe(board, totals ? "group" : "player", format));
    table.show(entries.map((entry) => ({ entry })));
    table.element.classList.toggle("old", board.stale);
    higher.hidden = !offset;
    lower.hidden = offset + PAGE >= board.total_players;
    onBoard(board);
  });
  function turn(text, step) {
    function onclick() {
      offset = Math.max(offset + step, 0);
      askNow();
    }
    return element("button", { type: "button", hidden: true, onclick }, text);
  }
  const [higher, lower] = [turn("Higher ranks", -PAGE), turn("Lower ranks", PAGE)];
  const title = totals ? "Groups by total" : group ? element("span", {}, "Top of ", userText(group)) : "Top";
  return withId("top", card(title, figures, problem, element("div", { class: "buttons" }, higher, lower)));
}

export function groupsCard(scope, { address, format, ref }, onBoard) {
  const [isLeague, within] = [format.divisions.length > 0, (choice) => ({ ...address, group: "", totals: "", ...choice })];
  const noun = isLeague ? "Cohort" : "Group";
  const table = new Table(
    [
      [noun, ({ ref }) => link(within({ group: ref.group }), userText(ref.group)), "wide"],
      isLeague && ["Division", ({ division }) => userText(division)],
      ["Players", ({ total_players }) => number(total_players), "number"],
    ],
    { empty: "There is none on this board.", stacks: false },
  );
  const list = paged(scope, table, async (page_token, signal) => {
    const query = { period: ref.period, region: ref.region, limit: PAGE, page_token };
    const page = await call(`${boardPath(ref.leaderboard)}/groups`, { query, signal });
    if (page.groups.length) onBoard(page.groups[0]);
    return [page.groups, page.next_page_token];
  });
  const name = element("input", { id: "group", required: true, autocapitalize: "none" });
  const open = form({}, () => go(within({ group: name.value })), field(`${noun}'s name`, name), element("button", {}, "Open"));
  const others = [
    !format.needs_group && (address.group || address.totals) && link(within(), "Everyone"),
    format.group_totals && !address.totals && link(within({ totals: "1" }), "Groups by total"),
  ].filter(Boolean);
  return withId("groups", card(`${noun}s`, others.length > 0 && element("p", { class: "buttons" }, ...others), open, list));
}

export function resultsCard(scope, context, latest) {
  const { format, ref } = context;
  const rows = element("div");
  let reading;

  function show(revision) {
    reading?.end();
    reading = scope.inner();
    const group = format.has_groups && ["Group", (row) => (row.group ? userText(row.group) : "Everyone"), "wraps"];
    const table = new Table([group, ...entryColumns(context)], { empty: "Nobody played.", stacks: false });
    const list = paged(reading, table, async (page_token, signal) => {
      const query = { period: ref.period, region: ref.region, revision, limit: PAGE, page_token };
      const page = await call(`${boardPath(ref.leaderboard)}/results`, { query, signal });
      return [page.rows, page.next_page_token];
    });
    rows.replaceChildren(list);
  }
  show(String(latest));
  const revisions = Array.from({ length: latest + 1 }, (_, n) => [String(latest - n), latest - n ? String(latest - n) : "0, the freeze"]);
  const choice = field("Revision", select({ id: "revision", onchange: ({ target }) => show(target.value) }, revisions));
  const about = summary("What prizes are paid by. Each correction since the freeze is a revision.");
  return withId("results", card("Results", about, element("div", { class: "controls" }, choice), rows));
}
