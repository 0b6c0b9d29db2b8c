// The list of bans, and ending one.
import { admin, isolated, moment, userText } from "../common.js";
import { REVISIONS } from "./events.js";
import { withNames } from "./names.js";
import { badge, buttons, card, change, paged, playerLink, Table, withId } from "./parts.js";

export function unbanButton(scope, { player_id, leaderboard }, onChange) {
  const where = leaderboard ? `on ${isolated(leaderboard)}?` : "everywhere? That ends all of their bans.";
  return buttons(scope, {
    text: "Unban",
    question: () => `Unban ${isolated(player_id)} ${where} ${REVISIONS}`,
    async work(signal) {
      await change("UnbanPlayer", { player_id, leaderboard }, signal);
      onChange();
      return "Unbanned.";
    },
  });
}

export function banColumns(scope, onChange) {
  return [
    ["Banned on", ({ leaderboard }) => (leaderboard ? userText(leaderboard) : badge("every leaderboard", "bad")), "wraps"],
    ["Since", ({ banned_at }) => moment(banned_at)],
    ["Reason", ({ reason }) => reason && userText(reason), "wide"],
    ["", (ban) => unbanButton(scope, ban, onChange), "actions"],
  ];
}

export function bansView(scope, context) {
  const section = withId("bans", card("Bans"));
  let reading;
  // One unban can end several bans, so the list is read again.
  function load() {
    reading?.end();
    reading = scope.inner();
    const player = ["Player", (ban) => playerLink({ leaderboard: ban.leaderboard || context.address.leaderboard }, ban), "wraps name heading"];
    const table = new Table([player, ...banColumns(reading, load)], { empty: "Nobody is banned." });
    const list = paged(reading, table, async (page_token, signal) => {
      const page = await admin("ListBans", { limit: 50, page_token }, { signal });
      return [await withNames(page.bans, context, signal), page.next_page_token];
    });
    section.replaceChildren(section.firstChild, list);
  }
  load();
  return [section];
}
