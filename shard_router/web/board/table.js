// The table of ranks, and the card of the player who was found.
import { $, element, nameOf, number, say, score, topPercent, userText } from "../common.js";

// A longer score gets a line of its own on a phone.
const SHORT_SCORE_CHARACTERS = 11;

// By what they show. A row that stays keeps its element, and so the focus and a click that has begun.
let rows = new Map();

export const cohortName = (group) => group.replace(/-(\d+)$/, ", cohort $1");

function initial(entry) {
  const name = nameOf(entry);
  const hue = [...entry.player_id].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  const made = element("span", { class: "initial", "aria-hidden": "true", "data-initial": name.match(/[\p{L}\p{N}]/u)?.[0] ?? "?" });
  made.style.setProperty("--hue", hue);
  return made;
}

const tierOf = ({ tier }) => tier && element("span", { class: "tier", "data-tier": tier.toLowerCase() }, userText(tier));
const scoreOf = (entry, format) => (entry.unscored ? "–" : score(entry.score, format));

function scoreParts(entry, format) {
  const subscore = format.has_subscore && !entry.unscored && score(entry.subscore);
  return [element("span", { class: "score" }, scoreOf(entry, format)), subscore && element("small", { class: "subscore", title: "Tiebreak" }, subscore)];
}

const shown = new WeakMap();

// Fills a cell only if `content` is new to it. Returns whether that replaced other content.
function update(target, content, fill) {
  const text = JSON.stringify(content);
  if (shown.get(target) === text) return false;
  const hadContent = shown.has(target);
  shown.set(target, text);
  say(target, ...fill());
  return hadContent;
}

function entryRow(entry, key, { format, player, linkTo, isMatch }) {
  const row = rows.get(key) ?? element("tr", { "data-player": entry.player_id }, ...["rank", "who", "number"].map((name) => element("td", { class: name })));
  const [rankCell, nameCell, scoreCell] = row.children;
  const [name, href] = [nameOf(entry), entry.player_id && linkTo(entry)];
  // Players of one name differ by their ids.
  const detail = isMatch && [entry.cohort && cohortName(entry.cohort), name !== entry.player_id && entry.player_id].filter(Boolean).join(" · ");
  row.ariaCurrent = player && entry.player_id === player ? "true" : null;
  row.dataset.position = entry.position;
  row.dataset.move = isMatch ? "" : entry.move;
  update(rankCell, entry.rank, () => [element("span", { "data-rank": !entry.unscored && entry.rank }, number(entry.rank))]);
  update(nameCell, [name, href, entry.tier, detail], () => {
    const label = element(href ? "a" : "span", { class: "name", href, title: name }, userText(name));
    return [element("div", {}, initial(entry), element("div", {}, label, tierOf(entry), detail && element("small", { class: "clipped" }, userText(detail))))];
  });
  const hasChanged = update(scoreCell, [entry.score, entry.subscore, entry.unscored], () => scoreParts(entry, format));
  if (hasChanged) scoreCell.firstChild.classList.add("changed");
  return row;
}

function zoneName(move, { division, frozen }, divisions) {
  const beside = (step) => userText(divisions[divisions.indexOf(division) + step]);
  if (move === "MOVE_UP") return [frozen ? "▲ Promoted to " : "▲ Promotion zone: up to ", beside(1)];
  if (move === "MOVE_DOWN") return [frozen ? "▼ Demoted to " : "▼ Demotion zone: down to ", beside(-1)];
  return [frozen ? "Stayed in " : "Staying in ", beside(0)];
}

export function clearTable() {
  rows = new Map();
  $("entries").replaceChildren();
  $("table").hidden = true;
}

// `options` has `format`, `linkTo(entry)`, the `player` to mark, and whether each entry `isMatch` of a search.
export function showTable({ board, entries }, options) {
  const { format, isMatch } = options;
  const wanted = new Map();
  entries.forEach((entry, index) => {
    const { move } = entry;
    if (board.division && !isMatch && move !== entries[index - 1]?.move) {
      const heading = element("th", { colspan: 3 }, ...zoneName(move, board, format.divisions));
      wanted.set(`zone ${index}`, element("tr", { class: "zone", "data-move": move }, heading));
    }
    const key = entry.player_id ? `id ${entry.player_id}` : `erased ${index}`;
    wanted.set(key, entryRow(entry, key, options));
  });
  for (const [key, row] of rows) if (wanted.get(key) !== row) row.remove();
  let next = $("entries").firstChild;
  for (const row of wanted.values()) {
    if (row === next) next = row.nextSibling;
    else if (row.isConnected && $("entries").moveBefore) $("entries").moveBefore(row, next);
    else $("entries").insertBefore(row, next);
  }
  rows = wanted;
  const isLong = (entry) => Math.max(scoreOf(entry, format).length, 0.8 * score(entry.subscore).length) > SHORT_SCORE_CHARACTERS;
  $("table").hidden = !entries.length;
  $("table").classList.toggle("long-scores", entries.some(isLong));
  $("table").style.setProperty("--rank-characters", number(Math.max(0, ...entries.map(({ rank }) => rank))).length);
  $("what").textContent = (format.is_duration ? "Time" : "Score") + (format.has_subscore ? " · tiebreak" : "");
}

export function card(entry, { total_players }, format) {
  const standing = `Ranked ${number(entry.rank)} of ${number(total_players)}`;
  const name = element("strong", {}, userText(nameOf(entry)));
  const details = element("div", { class: "standing" }, element("span", {}, standing), element("span", {}, topPercent(entry.top_percent)), tierOf(entry));
  return [
    element("div", { class: "person" }, initial(entry), element("div", {}, name, details)),
    element("div", {}, element("small", {}, format.is_duration ? "Time" : "Score"), ...scoreParts(entry, format)),
  ];
}
