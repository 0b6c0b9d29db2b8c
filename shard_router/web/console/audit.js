// The audit log, whole or for one player.
import { admin, element, moment, userText } from "../common.js";
import { badge, card, field, form, paged, playerLink, Table, withId } from "./parts.js";
import { go } from "./scope.js";

export function auditView(scope, { address }) {
  const outcome = ({ outcome }) => (outcome === "OK" ? badge("OK", "good") : outcome ? badge(outcome, "bad") : badge("unfinished", "warn"));
  const table = new Table(
    [
      ["Time", ({ time }) => moment(time, { second: "2-digit" }), "heading"],
      ["Call", ({ action }) => action],
      ["Key", ({ key_name, key_id }) => userText(key_name || key_id), "wraps"],
      ["Leaderboard", ({ leaderboard }) => leaderboard && userText(leaderboard), "wraps"],
      ["Player", (entry) => entry.player_id && playerLink({ leaderboard: entry.leaderboard || address.leaderboard }, entry), "wraps"],
      ["Details", ({ details }) => details && details !== "{}" && element("code", {}, userText(JSON.stringify(JSON.parse(details)))), "wide"],
      ["Outcome", outcome],
    ],
    { empty: "Nothing is on record." },
  );
  const list = paged(scope, table, async (page_token, signal) => {
    const page = await admin("ListAudit", { player_id: address.player, limit: 50, page_token }, { signal });
    return [page.entries, page.next_page_token];
  }, "Older entries");
  const player = element("input", { id: "player", type: "search", autocapitalize: "none", value: address.player });
  const filter = form({}, () => go({ ...address, player: player.value }), field("Only this player id", player), element("button", {}, "Filter"));
  return [withId("audit", card("Audit log", filter, list))];
}
