// A view is all that the reader has chosen. It lives in the address, so that links and Back work.
//
//   period, region, group, group_totals   which ranking
//   player                                the rows around this player
//   name                                  the players of this name
//   from, to                              the rows at these positions
//
// With none of the last three it is the live top.

export const PAGE_ROWS = 25;
export const MOST_ROWS = 200;
const TEXTS = ["period", "region", "group", "group_totals", "player", "name"];

export const rankingOf = ({ period, region, group, group_totals }) => ({ period, region, group, group_totals });
export const isTop = (view) => !view.player && !view.name && !view.from;

export function viewInAddress() {
  const asked = new URLSearchParams(location.search);
  const position = (name) => Number(asked.get(name)?.match(/^\d{1,9}$/)?.[0] ?? 0);
  const view = Object.fromEntries(TEXTS.map((name) => [name, asked.get(name) ?? ""]));
  const [from, to] = [position("from"), position("to")];
  if (from) Object.assign(view, { from, to: to < from ? from + PAGE_ROWS - 1 : Math.min(to, from + MOST_ROWS - 1) });
  // The address names one day, so that a copy of it keeps its meaning. This tab may be following "Today".
  return { ...view, ...history.state };
}

export function addressOf(view) {
  const given = [...TEXTS, "from", "to"].filter((name) => view[name]);
  const query = String(new URLSearchParams(given.map((name) => [name, view[name]])));
  return location.pathname + (query && `?${query}`);
}

// `period` is the one that the view's kind of period has turned out to mean.
export function replaceAddress(view, period) {
  const address = addressOf({ ...view, period });
  // Browsers limit how often a page may do this.
  if (address === location.pathname + location.search && history.state?.period === view.period) return;
  history.replaceState({ period: view.period }, "", address);
}
