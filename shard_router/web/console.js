// The console's frame. The address says what is in view, and each change of it builds the view anew.
import { $, admin, askForKey, boardPath, call, element, forgetKey, isolated, needsKey, say, userText } from "./common.js";
import { auditView } from "./console/audit.js";
import { bansView } from "./console/bans.js";
import { boardView } from "./console/board.js";
import { createView } from "./console/create.js";
import { flaggedView } from "./console/flagged.js";
import { jobsView } from "./console/jobs.js";
import { card } from "./console/parts.js";
import { setUpPicker } from "./console/picker.js";
import { link, onNavigation, readAddress, Scope, writeAddress } from "./console/scope.js";
import { playersView } from "./console/search.js";
import { watchStatus } from "./console/status.js";
import { webhooksView } from "./console/webhooks.js";

// A key that is limited to some leaderboards is denied the views that span them all.
const VIEWS = new Map([
  ["", { title: "Board", build: boardView, isOfOne: true }],
  ["players", { title: "Players", build: playersView, isOfOne: true }],
  ["flagged", { title: "Flagged", build: flaggedView, isOfOne: true }],
  ["bans", { title: "Bans", build: bansView, spansAll: true }],
  ["audit", { title: "Audit log", build: auditView, spansAll: true }],
  ["jobs", { title: "Jobs", build: jobsView, spansAll: true }],
  ["webhooks", { title: "Webhooks", build: webhooksView, spansAll: true }],
  ["create", { title: "New leaderboard", build: createView }],
]);

let current;

function show(notice) {
  current?.end();
  const scope = (current = new Scope(signIn));
  say($("notice"), notice);
  $("view").replaceChildren();
  $("picker").open = false;
  // The status is watched even while the rest cannot be loaded.
  const status = watchStatus(scope);
  const onError = (error) => needsKey(error) && signIn(error);
  scope.action($("problem"), { retries: true, onError }).run((signal) => build(scope, status, signal));
}

function signIn(error) {
  current.end();
  $("service").hidden = $("sign-out").hidden = true;
  askForKey(error);
  return true;
}

async function build(scope, status, signal) {
  const address = readAddress();
  const first = await admin("ListLeaderboards", { limit: 1 }, { signal });
  address.leaderboard ||= first.leaderboards[0]?.id ?? "";
  writeAddress(address);
  const { leaderboard } = address;
  const view = VIEWS.get(address.view) ?? VIEWS.get("");
  const context = { address, status, isLimited: first.limited_to.length > 0 };
  showNavigation(view, context);

  if (view.spansAll && context.isLimited) {
    return say($("view"), card(view.title, element("p", {}, "This needs an admin key that is not limited to some leaderboards.")));
  }
  if (view.isOfOne) {
    const rules = leaderboard ? await unlessMissing(admin("GetLeaderboard", { leaderboard }, { signal })) : undefined;
    if (!rules) return showMissing(scope, context);
    const format = await readFormat(leaderboard, signal);
    const period = resolve(address.period, format);
    Object.assign(context, { leaderboard, rules: rules.leaderboard, format, ref: { leaderboard, period, region: address.region } });
    rebuildOnChange(scope, context);
    status.follow(leaderboard);
  }
  say($("view"), ...view.build(scope, context));
}

const unlessMissing = (reply) => reply.catch((error) => ([400, 403, 404].includes(error.code) ? undefined : Promise.reject(error)));
const readFormat = (leaderboard, signal) => call(`${boardPath(leaderboard)}/format`, { query: { earlier_periods: 1 }, signal });
// Every section then reads, and acts on, one named period.
const resolve = (period, format) => format.current_periods[period ? format.periods.indexOf(period) : 0] ?? period;

function rebuildOnChange(scope, { address, leaderboard, format, ref }) {
  const essence = ({ created_at, decimals, is_duration, has_groups, needs_group }) =>
    JSON.stringify([created_at, decimals, is_duration, has_groups, needs_group]);
  // The status reports an outage.
  scope.poll({ problem: element("p"), waitsFirst: true }, async (signal) => {
    const latest = await unlessMissing(readFormat(leaderboard, signal));
    if (!latest) show();
    else if (essence(latest) !== essence(format)) show(`${isolated(leaderboard)} has just been changed, or created again.`);
    else if (!address.view && resolve(address.period, latest) !== ref.period) show("A new period has just begun.");
  });
}

function showMissing(scope, { address: { leaderboard }, isLimited }) {
  const why = leaderboard ? ["There is no leaderboard named ", userText(leaderboard)] : ["There is no leaderboard yet"];
  const create = link({ view: "create" }, "Create one");
  say($("view"), card("No leaderboard", element("p", {}, ...why, isLimited ? " for this key. " : ". ", create, ".")));
  scope.poll({ problem: $("problem"), waitsFirst: true }, async (signal) => {
    const isThere = leaderboard
      ? await unlessMissing(admin("GetLeaderboard", { leaderboard }, { signal }))
      : (await admin("ListLeaderboards", { limit: 1 }, { signal })).leaderboards.length;
    if (isThere) show();
  });
}

function showNavigation(chosen, { address, isLimited }) {
  const { leaderboard, period, region, group } = address;
  const tabs = [...VIEWS].filter(([, view]) => !(view.spansAll && isLimited));
  const tab = ([name, view]) => {
    const made = link({ view: name, leaderboard, period, region, group }, view.title);
    made.ariaCurrent = view === chosen ? "page" : null;
    return made;
  };
  say($("tabs"), ...tabs.map(tab));
  say($("chosen"), leaderboard ? userText(leaderboard) : "No leaderboard");
  $("navigation").hidden = $("sign-out").hidden = false;
  document.title = [chosen.isOfOne && leaderboard, chosen.title, "Rankband console"].filter(Boolean).join(" · ");
}

$("sign-out").onclick = () => {
  forgetKey();
  location.reload();
};
setUpPicker((view) => VIEWS.get(view)?.isOfOne);
onNavigation(show);
show();
