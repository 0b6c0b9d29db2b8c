// What the board page asks the service. Each read of a view gives all its rows from one reply, so they agree.
import { boardPath, call, forgetKey, isBlank, needsKey, noAnswer, playerPath, request, savedKey, withDeadline } from "../common.js";
import { PAGE_ROWS, rankingOf } from "./view.js";

export const MOST_NEIGHBORS = 100;
const FIRST_NEIGHBORS = 4;
export const EARLIER_PERIODS = 30;
const LISTED_GROUPS = 200;
const MOST_EMPTY_PAGES = 5;
const ID_BYTES = 128;
const NAME_BYTES = 256;
// The service says something at least every 15 seconds.
const SILENT_SECONDS = 25;

export const leaderboard = decodeURIComponent(location.pathname.split("/").pop());
const path = boardPath(leaderboard);
let key = savedKey();

// The tab's key may be mistyped, expired or for another leaderboard, while this one needs none.
async function withAccess(work) {
  const tried = key;
  try {
    return await work(tried);
  } catch (refusal) {
    if (!tried || !needsKey(refusal)) throw refusal;
    const reply = await work(null).catch((error) => Promise.reject(needsKey(error) ? refusal : error));
    key = null;
    if (refusal.code === 401) forgetKey();
    return reply;
  }
}

const get = (url, query, signal) => withAccess((key) => call(url, { query, signal, key }));

export const readFormat = (signal, from_period) => get(`${path}/format`, { earlier_periods: EARLIER_PERIODS, from_period }, signal);
export const readGroups = ({ period, region }, signal) => get(`${path}/groups`, { period, region, limit: LISTED_GROUPS }, signal);

// In a league the service knows a player's cohort, and a limit of 0 means all of one.
const forPlayer = (view, format) => ({ ...rankingOf(view), ...(format.divisions.length && { group: "" }) });
const topQuery = (view, format) => ({ ...rankingOf(view), limit: format.divisions.length ? 0 : PAGE_ROWS });

export function asRows({ board, entries }) {
  const [first, last] = [entries[0], entries.at(-1)];
  return { board, entries, hasHigher: first?.position > 1, hasMore: last?.position < board.total_players };
}

export async function readPositions(view, format, signal) {
  const query = view.from ? { ...rankingOf(view), offset: view.from - 1, limit: view.to - view.from + 1 } : topQuery(view, format);
  return asRows(await get(`${path}/top`, query, signal));
}

export const neighborsOf = ({ above = FIRST_NEIGHBORS, below = FIRST_NEIGHBORS }) => ({ above, below });

export async function readAround(view, format, signal) {
  const { above, below } = neighborsOf(format.divisions.length ? { above: Infinity, below: Infinity } : view);
  const neighbors = Math.min(Math.max(above, below), MOST_NEIGHBORS);
  const { board, entry, window } = await get(playerPath(path, "rank", view.player), { ...forPlayer(view, format), neighbors }, signal);
  const entries = window.filter(({ position }) => position >= entry.position - above && position <= entry.position + below);
  return asRows({ board, entries });
}

// A page of names is empty if none of its players is on this board.
async function readNamed(query, signal) {
  for (let pages = 1; ; pages++) {
    const page = await get(`${path}/find`, query, signal);
    if (page.results.length || !page.next_page_token || pages === MOST_EMPTY_PAGES) return page;
    query = { ...query, page_token: page.next_page_token };
  }
}

// By id and by display name. It adds a page to `earlier`.
export async function readMatches(view, format, signal, earlier) {
  const [query, name] = [forPlayer(view, format), view.name.trim()];
  const fits = (text, bytes) => text && new Blob([text]).size <= bytes;
  const ids = earlier ? [] : [...new Set([view.name, name])].filter((id) => fits(id, ID_BYTES));
  const byName = { ...query, name, limit: PAGE_ROWS, page_token: earlier?.token };
  const isName = fits(name, NAME_BYTES) && !isBlank(name) && !view.group_totals;
  const identified = await Promise.all(ids.map((id) => get(playerPath(path, "rank", id), query, signal)));
  // Names need the ledger. While that is down, an id is still found.
  const orById = (error) => (error.code === 503 && identified.some(({ entry }) => entry) ? undefined : Promise.reject(error));
  const named = isName ? await readNamed(byName, signal).catch(orById) : undefined;
  const found = [...identified.filter(({ entry }) => entry), ...(named?.results ?? [])];
  const entries = [...(earlier?.entries ?? []), ...found.map(({ board, entry }) => ({ ...entry, cohort: board.division && board.ref.group }))];
  const distinct = [...new Map(entries.map((entry) => [entry.player_id, entry])).values()];
  const token = named?.next_page_token;
  return { board: earlier?.board ?? (found[0] ?? identified[0])?.board, entries: distinct, token, hasMore: Boolean(token) };
}

// Calls `onRows` with each new top, until that returns false. It fails if the connection ends or goes silent.
export const watchTop = (view, format, signal, onRows) => withAccess((key) => watch(topQuery(view, format), key, signal, onRows));

function watch(query, key, outerSignal, onRows) {
  return withDeadline(SILENT_SECONDS, outerSignal, async (signal, extend) => {
    const response = await request(`${path}/watch`, { query, signal, key });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = ""; ; extend()) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      signal.throwIfAborted();
      if (done) throw noAnswer("The connection was lost.");
      const events = (text + value).split("\n\n");
      text = events.pop();
      for (const event of events.filter((one) => !one.startsWith(":"))) {
        const { error, ...reply } = JSON.parse(event.slice(event.indexOf("data:") + "data:".length));
        if (error) throw Object.assign(new Error(error.message), error);
        if (!onRows(asRows(reply))) return false;
      }
    }
  });
}
