// The queue of flagged events.
import { admin } from "../common.js";
import { eventColumns } from "./events.js";
import { withNames } from "./names.js";
import { card, paged, playerLink, summary, Table, withId } from "./parts.js";

export function flaggedView(scope, context) {
  const { address, leaderboard } = context;
  const player = ["Player", (item) => playerLink(address, item), "wraps name heading"];
  const table = new Table([player, ...eventColumns(scope, context)], { empty: "No event waits for a review." });
  const list = paged(scope, table, async (page_token, signal) => {
    const page = await admin("ListFlagged", { leaderboard, limit: 50, page_token }, { signal });
    return [await withNames(page.events, context, signal), page.next_page_token];
  });
  return [withId("flagged", card("Flagged events", summary("Oldest first. An event counts once it is accepted."), list))];
}
