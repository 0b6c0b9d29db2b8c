// The controls above the table. They always show the view; changing one goes to another.
import { $, element, isolated, periodName } from "../common.js";
import { cohortName } from "./table.js";
import { addressOf, rankingOf } from "./view.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;

// A league's highest division comes first.
export function inOrder(groups, { divisions }) {
  const height = ({ division }) => divisions.indexOf(division);
  return groups.toSorted((a, b) => height(b) - height(a) || byName(a.ref.group, b.ref.group));
}

// The chosen value is offered even if it came from a link and is in no list.
function offer(select, options, value, label) {
  const wanted = element("select", {}, ...options);
  if (![...wanted.options].some((option) => option.value === value)) wanted.prepend(new Option(label, value));
  // Replacing them would close the list under a reader who has it open.
  if (wanted.innerHTML !== select.innerHTML) select.replaceChildren(...wanted.children);
  select.value = value;
}

// `listed` is the reply of ListGroups, once it has come.
export function showChoices(view, format, calendar, listed) {
  const isLeague = format.divisions.length > 0;
  const period = calendar.kindIfCurrent(view.period);
  offer($("period"), calendar.options(), period, isolated(periodName(period)));
  offer($("region"), [new Option("Global", ""), ...format.regions.map((region) => new Option(region, region))], view.region, isolated(view.region));

  const groupName = (group) => isolated(isLeague ? cohortName(group) : group);
  const groups = inOrder(listed?.groups ?? [], format).map(({ ref }) => new Option(groupName(ref.group), ref.group));
  offer($("group"), format.needs_group ? groups : [new Option("Everyone", ""), ...groups], view.group, view.group ? groupName(view.group) : "–");
  $("group-label").textContent = isLeague ? "Cohort" : "Group";

  $("period-field").hidden = $("period").options.length < 2;
  $("region-field").hidden = $("region").options.length < 2;
  $("group-field").hidden = !format.has_groups || Boolean(view.group_totals);
  $("other-group-field").hidden = $("group-field").hidden || isLeague || !listed?.next_page_token;
  $("search-label").textContent = view.group_totals ? "Find a group" : "Find a player";
  $("player").placeholder = view.group_totals ? "Name" : "Name or id";
  $("who").textContent = view.group_totals ? "Group" : "Player";
  $("choices").hidden = false;

  $("rankings").hidden = !format.group_totals;
  for (const [id, group_totals] of [["of-players", ""], ["of-groups", "true"]]) {
    $(id).href = addressOf({ ...rankingOf(view), group: "", group_totals });
    $(id).ariaCurrent = Boolean(group_totals) === Boolean(view.group_totals) ? "page" : null;
  }
}
