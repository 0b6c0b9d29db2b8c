// The board page. `show` puts a view on it: whatever was read or loading for the one before is dropped.
import { $, Action, askForKey, count, element, isTransient, moment, needsKey, periodName, say, userText } from "../common.js";
import { Calendar } from "./calendar.js";
import { inOrder, showChoices } from "./choices.js";
import { MOST_NEIGHBORS, leaderboard, neighborsOf, readAround, readFormat, readGroups, readMatches, readPositions, watchTop } from "./reads.js";
import { card, clearTable, cohortName, showTable } from "./table.js";
import { MOST_ROWS, PAGE_ROWS, addressOf, isTop, rankingOf, replaceAddress, viewInAddress } from "./view.js";

const POLL_MILLISECONDS = 3000;

let format;
let calendar;
let view;
// The rows on show, all from one reply, and the groups of their board.
let rows;
let listed;
// The calendar whose end has been noticed.
let renewedFor;

const loading = new Action($("problem"), { retries: true, onError: failed });
const listingGroups = new Action($("groups-problem"), { retries: true, onError });
// It outlives views, and its failures need no message: the table has its own.
const renewing = new Action(element("p"), { retries: true, onError });
const listingPeriods = new Action($("periods-problem"), { onError });
const extending = {
  earlier: new Action($("earlier-problem"), { busy: $("earlier"), onError }),
  more: new Action($("more-problem"), { busy: $("more"), onError }),
};

const isLeague = () => format.divisions.length > 0;
// A cohort is shown whole, so it stays live around a player too.
const isLive = () => isTop(view) || (isLeague() && view.player && !view.name);
// Whether it moves on to the next period of its kind. A cohort, or a place further down, is of one period.
const isFollowing = () => isTop(view) && !isLeague() && calendar.resolve(view.period) !== view.period;
const readFor = (wanted, signal) => (wanted.name ? readMatches : wanted.player ? readAround : readPositions)(wanted, format, signal);

// Going to a view

function go(address) {
  history.pushState(null, "", address);
  show();
}

const change = (choice) => go(addressOf({ ...rankingOf(view), player: view.player, name: view.name, ...choice }));

function show() {
  for (const action of [listingGroups, listingPeriods, ...Object.values(extending)]) action.cancel();
  const before = view;
  [view, rows] = [viewInAddress(), undefined];
  if (view.period !== before?.period || view.region !== before.region) listed = undefined;
  $("player").value = view.name;
  if (format) showChoices(view, format, calendar, listed);
  clearRows();
  showState("Loading");
  loading.run(load);
}

async function load(signal, recovered) {
  if (!format) setFormat(await readFormat(signal));
  if (!isFollowing()) view.period = calendar.resolve(view.period);
  showChoices(view, format, calendar, listed);
  if (format.has_groups && !rows && !lacksGroup()) listingGroups.run(listGroups);
  do {
    if (lacksGroup()) await listGroups(signal);
    // There may be no group to read until someone plays.
    showRows(lacksGroup() ? { board: calendar.emptyBoard(view.period), entries: [] } : await readFor(view, signal));
    recovered();
  } while (await nextChange(signal));
}

function setFormat(given) {
  [format, calendar] = [given, new Calendar(given)];
}

const hasNoRanking = () => format.needs_group && !view.group && !view.group_totals;
// In a league, a player's cohort comes with them.
const lacksGroup = () => hasNoRanking() && !(isLeague() && (view.player || view.name));

async function listGroups(signal) {
  listed = await readGroups(view, signal);
  if (lacksGroup()) view.group = inOrder(listed.groups, format)[0]?.ref.group ?? "";
  showChoices(view, format, calendar, listed);
}

// Resolves to whether the rows should be read again, once they should. A browser has only six
// connections to a server, so only the page that has the focus holds one for a watch.
async function nextChange(signal) {
  if (!isLive() || rows.board.frozen || document.hidden) return false;
  if (!document.hasFocus() || hasNoRanking()) return pause(signal);
  const onRows = (news) => (showRows(news), !news.board.frozen);
  // The router has as many watchers as it takes.
  return watchTop(view, format, signal, onRows).catch((error) => (error.code === 429 ? pause(signal) : Promise.reject(error)));
}

async function pause(signal) {
  await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
  signal.throwIfAborted();
  return true;
}

function onError(error) {
  if (!needsKey(error)) return false;
  loading.cancel();
  rows = undefined;
  clearRows();
  showState("");
  askForKey(error);
  return true;
}

function failed(error) {
  if (onError(error)) return true;
  if (isTransient(error)) return showState("Reconnecting");
  rows = undefined;
  clearRows();
  showState("Unavailable");
  // The link may be what is wrong.
  $("to-top").href = addressOf({});
  $("to-top").hidden = !location.search || !format;
}

// Ranks move, so longer rows are read whole: never are two moments joined in one table.
async function extend(side, signal) {
  if (view.name) return showRows(await readMatches(view, format, signal, rows));
  const wanted = { ...widened(side), period: rows.board.ref.period };
  const longer = await readFor(wanted, signal);
  const last = $("entries").lastChild;
  const [position, top] = [last.dataset.position, last.getBoundingClientRect().top];
  loading.cancel();
  extending[side === "more" ? "earlier" : "more"].cancel();
  if (isTop(view)) history.pushState(null, "", location.href);
  view = wanted;
  showRows(longer);
  // Rows may have gone from above the reader.
  const same = side === "more" && view.from && $("entries").querySelector(`[data-position="${position}"]`);
  if (same) scrollBy(0, same.getBoundingClientRect().top - top);
}

function widened(side) {
  const { above, below } = neighborsOf(view);
  const around = side === "more" ? { above, below: below + PAGE_ROWS } : { above: above + PAGE_ROWS, below };
  if (view.player && Math.max(around.above, around.below) <= MOST_NEIGHBORS) return { ...view, ...around };
  const [first, last] = [rows.entries[0].position, rows.entries.at(-1).position];
  const ranking = { ...view, player: "" };
  if (side === "more") return { ...ranking, from: Math.max(first, last + PAGE_ROWS - MOST_ROWS + 1), to: last + PAGE_ROWS };
  const from = Math.max(first - PAGE_ROWS, 1);
  return { ...ranking, from, to: Math.min(last, from + MOST_ROWS - 1) };
}

// Showing what was read

const LOOKS = { Live: "live", Final: "frozen", Stale: "stale", Reconnecting: "stale", Unavailable: "stale" };

function showState(state) {
  if ($("state").textContent !== state) say($("state"), state);
  $("state").className = `badge ${LOOKS[state] ?? ""}`;
  for (const id of ["table", "found"]) $(id).classList.toggle("old", state === "Reconnecting");
  $("main").classList.toggle("loading", state === "Loading");
}

function clearRows() {
  clearTable();
  for (const id of ["about", "countdown", "found", "empty", "earlier", "more", "refresh", "to-top"]) $(id).hidden = true;
}

const whyEmpty = ({ total_players, frozen }) => (total_players ? "The board ends above this." : frozen ? "Nobody played." : "Nobody is on this board yet.");

function showRows(news) {
  const [isFirst, { board, entries }] = [!rows, news];
  if (view.name && isFirst && entries.length === 1 && !news.hasMore) {
    history.replaceState(null, "", addressOf({ ...rankingOf(view), player: entries[0].player_id }));
    return show();
  }
  const hasMovedOn = rows && board && (rows.board.ref.period !== board.ref.period || rows.board.frozen !== board.frozen);
  if (hasMovedOn || (isFollowing() && board.ref.period !== calendar.resolve(view.period))) renewing.run(renewFormat);
  rows = news;
  if (isLeague() && view.player && view.group !== board.ref.group) {
    view.group = board.ref.group;
    showChoices(view, format, calendar, listed);
  }
  const period = board?.ref.period ?? view.period;
  replaceAddress(view, period === "all" && format.periods[0] === "all" ? "" : period);

  const ranking = { ...rankingOf(view), period: calendar.resolve(view.period) };
  const linkTo = ({ player_id }) => addressOf(view.group_totals ? { ...ranking, group_totals: "", group: player_id } : { ...ranking, player: player_id });
  showTable(news, { format, linkTo, player: view.player, isMatch: Boolean(view.name) });
  showFound();
  showHeader();
  say($("empty"), !entries.length && !view.player && !view.name && whyEmpty(board));
  $("to-top").href = addressOf({ ...rankingOf(view), period: calendar.kindIfCurrent(view.period) });
  $("to-top").hidden = isTop(view) || (isLive() && entries.length > 0);
  $("refresh").hidden = isLive() || !entries.length || board.frozen || Boolean(view.name);
  $("earlier").hidden = !news.hasHigher;
  $("more").hidden = !news.hasMore;
  if (isFirst) $("entries").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function showFound() {
  const { board, entries, hasMore } = rows;
  const entry = view.player && entries.find(({ player_id }) => player_id === view.player);
  const noun = view.group_totals ? "group" : "player";
  let outcome = hasMore && view.name ? "No match so far for" : `No ${noun} on this board matches`;
  if (view.name && entries.length) outcome = `${hasMore ? "The first " : ""}${count(entries.length, noun)} matching`;
  const parts = entry && !view.name ? card(entry, board, format) : [element("p", {}, outcome, " “", userText(view.name.trim() || view.player), "”")];
  const wanted = element("div", {}, ...(view.player || view.name ? parts : []));
  // A screen reader reads it out at every change.
  if ($("found").hidden || wanted.innerHTML !== $("found").innerHTML) say($("found"), ...wanted.childNodes);
}

function showHeader() {
  const { board } = rows;
  const state = board?.stale ? "Stale" : board?.frozen ? "Final" : isLive() && !document.hidden ? "Live" : "Paused";
  showState(state);
  if (!board) return;
  const { period, region, group, group_totals } = board.ref;
  // In a league, matches are from many cohorts.
  const isOneRanking = !isLeague() || (group && !view.name);
  const facts = [
    periodName(period),
    region,
    isOneRanking && group && (isLeague() ? cohortName(group) : group),
    isOneRanking && count(board.total_players, group_totals ? "group" : "player"),
    board.stale && `as of ${moment(board.as_of)}`,
  ];
  say($("about"), ...facts.filter(Boolean).flatMap((fact, index) => [index > 0 && " · ", userText(fact)]));
  showCountdown();
}

function showCountdown() {
  if (rows?.board) say($("countdown"), calendar.countdown(rows.board));
}

// Time passing

async function renewFormat(signal) {
  setFormat(await readFormat(signal));
  showChoices(view, format, calendar, listed);
  showCountdown();
  // A finished round has no watch to bring the next.
  if (isFollowing() && rows?.board.frozen && rows.board.ref.period !== calendar.resolve(view.period)) show();
}

function tick() {
  setTimeout(tick, 1000);
  if (!calendar || document.hidden) return;
  showCountdown();
  if (calendar.isOutdated && renewedFor !== calendar) {
    renewedFor = calendar;
    renewing.run(renewFormat);
  }
}

// What the reader does

function chosePeriod() {
  const kind = $("period").selectedOptions[0].dataset.earlier;
  // A cohort's name holds for one period.
  if (!kind) return change({ period: $("period").value, ...(isLeague() && { group: "" }) });
  showChoices(view, format, calendar, listed);
  listingPeriods.run(async (signal) => {
    const [known, oldest] = [calendar, calendar.oldest(kind)];
    const { calendar: periods } = await readFormat(signal, oldest);
    known.addEarlier(periods);
    change({ period: (periods[1] ?? periods[0]).name, ...(isLeague() && { group: "" }) });
  });
}

const choseGroup = (group) => change({ group, ...(isLeague() && { player: "", name: "" }) });

$("period").onchange = chosePeriod;
$("region").onchange = () => change({ region: $("region").value });
$("group").onchange = () => choseGroup($("group").value);
$("other-group").onchange = () => choseGroup($("other-group").value.trim());
$("search").onsubmit = (event) => {
  event.preventDefault();
  if ($("player").value.trim()) change({ player: "", name: $("player").value });
};
$("refresh").onclick = () => {
  for (const action of Object.values(extending)) action.cancel();
  loading.run(load);
};
for (const [side, action] of Object.entries(extending)) {
  $(side).onclick = () => action.isRunning || action.run((signal) => extend(side, signal));
}
// Once the reader has asked for more, scrolling to the end brings the rest.
new IntersectionObserver((changes) => {
  if (changes.at(-1).isIntersecting && scrollY && (view.from || view.below) && $("more-problem").hidden) $("more").click();
}).observe($("more"));

// A link within the page changes the view without loading the page again.
$("main").onclick = (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
};
addEventListener("popstate", show);

function attentionChanged() {
  if (!rows || !isLive() || rows.board.frozen) return;
  if (!document.hidden) return loading.run(load);
  loading.cancel();
  showState("Paused");
}
document.addEventListener("visibilitychange", attentionChanged);
for (const name of ["focus", "blur"]) addEventListener(name, attentionChanged);

say($("title"), userText(leaderboard));
document.title = `${leaderboard} · Leaderboard`;
show();
tick();
