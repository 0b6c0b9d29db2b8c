// One player: where they stand, their bans, and their events. Each button is made for that player.
import { admin, boardPath, call, element, isolated, nameOf, number, periodName, playerPath, say, score, topPercent, userText } from "../common.js";
import { banColumns, unbanButton } from "./bans.js";
import { eventColumns, REVISIONS } from "./events.js";
import { badge, buttons, card, change, checkbox, field, form, paged, problemLine, Table, who, withId } from "./parts.js";
import { link } from "./scope.js";

const EVENTS_A_PAGE = 20;
const MOST_GROUPS = 20;

export function playerCards(scope, context) {
  const { address, leaderboard } = context;
  const { player } = address;
  const [figures, problem] = [element("div", {}, element("h2", {}, userText(player))), problemLine()];
  const loading = scope.action(problem, { retries: true, onError: () => figures.classList.add("old") });
  const load = () =>
    loading.run(async (signal) => {
      say(figures, ...describe(scope, context, await readPlayer(context, signal), load));
      figures.classList.remove("old");
    });
  load();

  const events = new Table(eventColumns(scope, context, load), { empty: "There is none on this leaderboard." });
  async function readEvents(page_token, signal) {
    const page = await call(playerPath(boardPath(leaderboard), "history", player), { query: { limit: EVENTS_A_PAGE, page_token }, signal });
    return [page.events.map((event) => ({ player_id: player, event })), page.next_page_token];
  }
  return [
    element("section", { id: "standing", class: "card" }, figures, problem),
    withId("history", card("Events", paged(scope, events, readEvents, "Older events"))),
  ];
}

async function readPlayer({ address: { player }, leaderboard, format, ref, isLimited }, signal) {
  const read = (what, query) => call(playerPath(boardPath(leaderboard), what, player), { query, signal });
  const board = { period: ref.period, region: ref.region };
  // A ban must be possible while the nodes are out.
  const unlessOut = (error) => (error.code === 503 ? { isOut: true } : Promise.reject(error));
  const [history, everyone, groups, named, listed] = await Promise.all([
    read("history", { limit: 1 }),
    !format.needs_group && read("rank", board).catch(unlessOut),
    format.has_groups && read("groups-of", { ...board, limit: MOST_GROUPS }).catch(unlessOut),
    !isLimited && call("v1/profiles", { query: { player_ids: player }, signal }),
    !isLimited && admin("ListBans", { player_id: player }, { signal }),
  ]);
  const standings = [everyone, ...(groups.results ?? [])].filter((one) => one.entry);
  return {
    profile: { player_id: player, display_name: (named.profiles?.[0] ?? standings[0]?.entry)?.display_name },
    standings,
    isOut: everyone.isOut || groups.isOut,
    isKnown: history.banned || history.events.length > 0 || named.profiles?.length > 0,
    isBanned: history.banned,
    bans: listed.bans,
  };
}

function describe(scope, context, { profile, standings, isOut, isKnown, isBanned, bans }, load) {
  const { address, leaderboard, format, ref } = context;
  const title = element("h2", { class: "name" }, ...who(profile), isBanned && badge("banned", "bad"));
  if (!isKnown && !bans?.length) return [title, element("p", {}, "No player has this id.")];
  const place = ({ board, entry }) =>
    element(
      "li",
      {},
      `Rank ${number(entry.rank)} of ${number(board.total_players)}`,
      board.ref.group && " in ",
      board.ref.group && link({ ...address, view: "", player: "", group: board.ref.group }, userText(board.ref.group)),
      entry.unscored ? ", with no score" : `, with ${score(entry.score, format)} (${topPercent(entry.top_percent)})`,
      board.stale && badge("stale", "bad"),
    );
  const nowhere = isOut ? "Their rank cannot be read just now." : `Not on this board (${periodName(ref.period)}).`;
  const table = new Table(banColumns(scope, load));
  table.show(bans ?? []);
  return [
    title,
    standings.length ? element("ul", {}, ...standings.map(place)) : element("p", {}, nowhere),
    bans?.length > 0 && table.element,
    // A limited key cannot list bans.
    isBanned && !bans && unbanButton(scope, { player_id: profile.player_id, leaderboard }, load),
    !isBanned && banForm(scope, context, profile, load),
  ];
}

function banForm(scope, { leaderboard, isLimited }, profile, load) {
  const reason = element("input", { id: "reason", autocomplete: "off" });
  const everywhere = checkbox("On every leaderboard", { id: "everywhere" });
  const where = () => (everywhere.control.checked ? "" : leaderboard);
  const name = `${isolated(nameOf(profile))} (id ${isolated(profile.player_id)})`;
  const ban = {
    text: "Ban this player",
    kind: "danger",
    type: "submit",
    question: () => `Ban ${name} on ${where() ? isolated(leaderboard) : "every leaderboard"}? ${REVISIONS}`,
    async work(signal) {
      await change("BanPlayer", { player_id: profile.player_id, leaderboard: where(), reason: reason.value }, signal);
      load();
      return "Banned.";
    },
  };
  return form({ id: "ban" }, () => {}, field("Reason for a ban", reason), !isLimited && everywhere, buttons(scope, ban));
}
