// Display names for lists that come with ids alone.
import { call } from "../common.js";

// So that the longest ids still fit in a URL.
const IDS_A_CALL = 15;

// Adds `display_name` to each item that has a `player_id`. A limited key cannot read profiles.
export async function withNames(items, { isLimited }, signal) {
  const ids = isLimited ? [] : [...new Set(items.map(({ player_id }) => player_id))];
  const asked = [];
  while (ids.length) asked.push(call("v1/profiles", { query: { player_ids: ids.splice(0, IDS_A_CALL) }, signal }));
  const profiles = (await Promise.all(asked)).flatMap((reply) => reply.profiles);
  const names = new Map(profiles.map(({ player_id, display_name }) => [player_id, display_name]));
  return items.map((item) => ({ ...item, display_name: names.get(item.player_id) }));
}
