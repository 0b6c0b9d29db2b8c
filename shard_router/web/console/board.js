// The view of one board: the choice of its period and region, and the cards about it.
import { admin, element, isolated, periodName } from "../common.js";
import { bandsCard, nodesCard } from "./bands.js";
import { field, problemLine, select } from "./parts.js";
import { groupsCard, resultsCard, topCard } from "./rankings.js";
import { rebalanceCard } from "./rebalance.js";
import { go } from "./scope.js";

const EARLIER = "earlier";

export function boardView(scope, context) {
  const { address, format } = context;
  const needsChoice = format.needs_group && !address.group && !address.totals;
  const live = element("div", { class: "column" }, bandsCard(scope, context), nodesCard(context), rebalanceCard(scope, context));
  let revision;
  // A frozen board has no bands.
  function onBoard(board) {
    if (!board.frozen || board.revision === revision) return;
    revision = board.revision;
    live.replaceChildren(resultsCard(scope, context, revision));
  }
  const rankings = [!needsChoice && topCard(scope, context, onBoard), format.has_groups && groupsCard(scope, context, onBoard)];
  return [boardChoice(scope, context), element("div", { class: "columns" }, element("div", { class: "column" }, ...rankings), live)];
}

export function boardChoice(scope, { address, leaderboard, format, ref }) {
  const kinds = format.periods.map((kind) => [kind, periodName(kind)]);
  const chosen = address.period || format.periods[0];
  const offered = new Map([...kinds, [chosen, periodName(chosen)]]);
  const [periods, problem] = [select({ id: "period" }, []), problemLine()];
  const loading = scope.action(problem, { retries: true });
  let token = "";

  function offer() {
    const options = [...offered, ...(token ? [[EARLIER, "Earlier periods…"]] : [])];
    periods.replaceChildren(...select({}, options).options);
    periods.value = chosen;
  }
  async function offerMore(signal) {
    const page = await admin("ListBoards", { leaderboard, limit: 200, page_token: token }, { signal });
    for (const { ref } of page.boards) offered.set(ref.period, periodName(ref.period));
    token = page.next_page_token;
    offer();
  }
  offer();
  loading.run(offerMore);
  // A cohort belongs to one period.
  const group = format.divisions.length ? "" : address.group;
  periods.onchange = () => (periods.value === EARLIER ? (offer(), loading.run(offerMore)) : go({ ...address, group, period: periods.value }));

  const onchange = ({ target }) => go({ ...address, region: target.value });
  const regions = [["", "Global"], ...format.regions.map((name) => [name, isolated(name)])];
  const query = new URLSearchParams(Object.entries({ period: ref.period, region: ref.region, group: address.group }).filter(([, value]) => value));
  return element(
    "div",
    { class: "controls choice" },
    field("Period", periods),
    format.regions.length > 0 && field("Region", select({ id: "region", onchange }, regions, address.region)),
    element("a", { href: `boards/${encodeURIComponent(leaderboard)}?${query}` }, "Open the players' page"),
    problem,
  );
}
