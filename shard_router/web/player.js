// The console's look at one player: their events, and voiding or banning.
import { $, admin, boardPath, call, element, number, playerPath, say, score } from "./common.js";

export function setUpPlayer(chosen, attempt) {
  let shown;

  async function lookUp(player, token) {
    const { ref, decimals } = chosen();
    const { leaderboard } = ref;
    const where = (what) => playerPath(boardPath(leaderboard), what, player);
    const history = await call(where("history"), { query: { limit: 20, page_token: token } });
    const { needs_group } = await call(`${boardPath(leaderboard)}/format`);
    // Where nobody is ranked outside a group, their first one stands for the rest.
    const found = await call(where(needs_group ? "groups-of" : "rank"), { query: { period: ref.period, region: ref.region } });
    const { entry, board } = needs_group ? (found.results[0] ?? {}) : found;
    const within = board?.ref.group ? ` in ${board.ref.group}` : "";
    shown = { leaderboard, player, history };
    const place = entry ? `is ranked ${number(entry.rank)}${within} with ${score(entry.score, decimals)}` : "is not on this board";
    say($("standing"), `${player} ${history.banned ? "is banned" : place}.`);
    say($("ban"), history.banned ? "Unban" : "Ban");
    $("older").hidden = !history.next_page_token;
    if (!token) $("events").replaceChildren();
    $("events").append(...history.events.map((event) => row(event, shown, decimals)));
    $("history").hidden = !$("events").children.length;
  }

  function act(question, name, body) {
    if (!confirm(`${question} Frozen boards that this changes get a new revision.`)) return;
    attempt(async () => {
      say($("standing"), "Working…");
      await admin(name, body).finally(() => lookUp(body.player_id));
    });
  }

  function row(event, { leaderboard, player }, decimals) {
    const verb = event.counted ? "Void" : "Restore";
    const body = { leaderboard, player_id: player, match_id: event.match_id, restore: !event.counted };
    const onclick = () => act(`${verb} match ${event.match_id} of ${player}?`, "VoidScore", body);
    return element(
      "tr",
      {},
      element("td", {}, new Date(event.played_at).toLocaleString("en")),
      element("td", {}, element("bdi", {}, event.match_id)),
      element("td", { class: "number" }, score(event.points, decimals)),
      element("td", { class: "wide" }, element("bdi", {}, event.metadata)),
      element("td", {}, event.counted ? "counted" : event.reviewed ? "rejected" : event.flagged ? "flagged" : "voided"),
      element("td", {}, element("button", { onclick, "aria-label": `${verb} ${event.match_id}` }, verb)),
    );
  }

  $("lookup").onsubmit = (event) => {
    event.preventDefault();
    attempt(() => lookUp($("player").value));
  };
  $("older").onclick = () => attempt(() => lookUp(shown.player, shown.history.next_page_token));
  $("ban").onclick = () => {
    const { leaderboard, player, history } = shown;
    const verb = history.banned ? "Unban" : "Ban";
    act(`${verb} ${player} on ${leaderboard}?`, `${verb}Player`, { leaderboard, player_id: player });
  };
  return function clear() {
    for (const id of ["standing", "ban", "older", "history"]) $(id).hidden = true;
  };
}
