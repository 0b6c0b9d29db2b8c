// Finding a player by id or by display name. Only a player who was found can be acted on.
import { boardPath, call, element, number, playerPath, say, score, userText } from "../common.js";
import { boardChoice } from "./board.js";
import { card, field, form, playerLink, problemLine, summary, Table, withId } from "./parts.js";
import { playerCards } from "./player.js";
import { go } from "./scope.js";

const MOST_NAMES = 100;
const MOST_PAGES = 10;

export function playersView(scope, context) {
  const { address, format, ref } = context;
  const text = element("input", { id: "player", type: "search", required: true, autocapitalize: "none", autocomplete: "off", value: address.player });
  const [button, problem, found] = [element("button", { class: "primary" }, "Find"), problemLine(), element("div", { id: "found" })];
  const [searching, reading] = [scope.action(problem, { busy: button }), scope.inner()];
  const player = element("div", { class: "column" }, ...(address.player ? playerCards(reading, context) : []));

  // What is on show is for the text that was there before.
  function clear() {
    searching.cancel();
    reading.end();
    say(found);
    say(player);
  }

  function search() {
    clear();
    const wanted = text.value;
    searching.run(async (signal) => {
      const [ids, [named, hasMore]] = await Promise.all([idsLike(wanted, ref, signal), findByName(wanted.trim(), context, signal)]);
      const players = new Map([...ids.map((player_id) => ({ player_id })), ...named].map((one) => [one.player_id, one]));
      if (ids.length && players.size === 1) return go({ ...address, player: ids[0] });
      const standings = await standingsOf([...players.keys()], context, signal);
      const rows = [...players.values()].map((one) => ({ ...one, ...standings.get(one.player_id) }));
      const table = new Table(
        [
          ["Player", (row) => playerLink(address, row), "wide name"],
          !format.needs_group && ["Rank", (row) => (row.rank ? number(row.rank) : "–"), "number"],
          !format.needs_group && ["Score", (row) => (row.rank ? score(row.score, format) : "–"), "number"],
        ],
        { empty: element("span", {}, "No player has the id or name ", userText(wanted), "."), stacks: false },
      );
      table.show(rows);
      say(found, table.element, hasMore && summary("There may be more. Type more of the name."));
    });
  }

  text.oninput = clear;
  const finder = card("Find a player", form({}, search, field("Id or display name", text), button), problem, found);
  return [boardChoice(scope, context), withId("search", finder), player];
}

// A pasted id often has a space at one end, but an id may really have one.
async function idsLike(text, { leaderboard }, signal) {
  const ids = [...new Set([text, text.trim()])];
  async function isKnown(id) {
    const history = await call(playerPath(boardPath(leaderboard), "history", id), { query: { limit: 1 }, signal }).catch(unlessInvalid);
    return history?.banned || history?.events.length > 0;
  }
  const known = await Promise.all(ids.map(isKnown));
  return ids.filter((_, index) => known[index]);
}

// Text that is too long for an id can still be a name.
const unlessInvalid = (error) => (error.code === 400 ? undefined : Promise.reject(error));

// With whether there may be more. A limited key cannot read profiles, so it finds only those on the board.
async function findByName(name, { address: { group }, isLimited, format, ref }, signal) {
  if (!name) return [[], false];
  if (!isLimited) {
    const { profiles } = await call("v1/profiles", { query: { display_name: name }, signal });
    return [profiles, profiles.length >= MOST_NAMES];
  }
  if (format.needs_group && !format.divisions.length && !group) return [[], false];
  const found = [];
  let page_token;
  for (let pages = 0; pages < MOST_PAGES && found.length < MOST_NAMES && page_token !== ""; pages++) {
    const query = { name, period: ref.period, region: ref.region, group, limit: MOST_NAMES, page_token };
    const page = await call(`${boardPath(ref.leaderboard)}/find`, { query, signal });
    found.push(...page.results.map(({ entry }) => entry));
    page_token = page.next_page_token;
  }
  return [found, Boolean(page_token)];
}

async function standingsOf(player_ids, { format, ref }, signal) {
  if (format.needs_group || !player_ids.length) return new Map();
  const query = { period: ref.period, region: ref.region };
  const { entries } = await call(`${boardPath(ref.leaderboard)}/ranks`, { query, body: { player_ids }, signal });
  return new Map(entries.map((entry) => [entry.player_id, entry]));
}
