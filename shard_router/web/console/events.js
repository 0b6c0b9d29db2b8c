// Events as rows, for a player's history and for the queue of flagged ones.
import { element, isolated, moment, number, score, userText } from "../common.js";
import { badge, buttons, change } from "./parts.js";

export const REVISIONS = "Frozen boards that this changes get a new revision.";

function stateOf({ counted, flagged, reviewed }) {
  if (counted) return badge(flagged ? "accepted" : "counted", "good");
  return !flagged ? badge("voided", "bad") : reviewed ? badge("rejected", "bad") : badge("flagged", "warn");
}

// The columns for items of { player_id, event }.
export function eventColumns(scope, { leaderboard, format }, onChange) {
  function actions(item, replace) {
    const { player_id, event } = item;
    const choice = (text, restore) => ({
      text,
      question: () => `${text} match ${isolated(event.match_id)} of ${isolated(player_id)}? ${REVISIONS}`,
      async work(signal) {
        await change("VoidScore", { leaderboard, player_id, match_id: event.match_id, restore }, signal);
        replace({ ...item, event: { ...event, counted: restore, reviewed: event.flagged } });
        onChange?.();
      },
    });
    if (event.flagged && !event.reviewed && !event.counted) return buttons(scope, choice("Accept", true), choice("Reject", false));
    return buttons(scope, event.counted ? choice("Void", false) : choice("Restore", true));
  }
  const text = (value) => value && userText(value);
  return [
    ["Played", ({ event }) => moment(event.played_at, { second: "2-digit", timeZone: format.time_zone }), "heading"],
    ["Match", ({ event }) => userText(event.match_id), "wraps"],
    [format.is_duration ? "Time" : "Points", ({ event }) => score(event.points, format), "number"],
    format.has_subscore && ["Subscore", ({ event }) => number(event.subscore), "number"],
    format.regions.length > 0 && ["Region", ({ event }) => text(event.region)],
    format.has_groups && ["Groups", ({ event }) => text(event.groups.join(", ")), "wraps"],
    ["Metadata", ({ event }) => event.metadata && element("code", {}, userText(event.metadata)), "wide"],
    ["State", ({ event }) => stateOf(event)],
    ["", actions, "actions"],
  ];
}
