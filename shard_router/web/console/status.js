// The service's state in the header, and the alarms. Sections that show part of the status listen here.
import { $, admin, count, element, moment, say, userText } from "../common.js";
import { badge } from "./parts.js";
import { POLL_DEADLINE_SECONDS } from "./scope.js";

const MOST_ALARMS = 4;

let heardAt;

export function watchStatus(scope) {
  const listeners = [];
  let leaderboard = "";

  function onError(error) {
    if (error.code === 403 || error.code === 404) return;
    const since = heardAt && ` The figures are from ${moment(heardAt, { second: "2-digit" })}.`;
    say($("service"), badge(error.code ? "Failing" : "No answer", "bad"));
    say($("alarms"), element("li", {}, userText(error.message), since, " Trying again…"));
    for (const { figures } of listeners) figures.classList.add("old");
  }

  const askNow = scope.poll({ problem: element("p"), onError }, async (signal) => {
    const status = await admin("GetStatus", { leaderboard, limit: 1 }, { signal, seconds: POLL_DEADLINE_SECONDS });
    heardAt = Date.now();
    showStatus(status);
    for (const { figures, show } of listeners) {
      figures.classList.remove("old");
      show(status);
    }
  });

  return {
    askNow,
    listen: (figures, show) => listeners.push({ figures, show }),
    // From now on the status has this leaderboard's boards.
    follow(name) {
      leaderboard = name;
      askNow();
    },
  };
}

function showStatus({ ready, version, cluster, nodes, warnings, failing_work }) {
  const alarms = [
    ...warnings,
    ...nodes.filter(({ up }) => !up).map(({ name, problem }) => problem || `${name} is down`),
    cluster && !cluster.zookeeper_up && "ZooKeeper is down",
    cluster && !cluster.leader && "no coordinator leads, so no job runs",
    ...failing_work,
  ].filter(Boolean);
  const state = !ready ? badge("Not ready", "bad") : alarms.length ? badge("Needs attention", "warn") : badge("Ready", "good");
  const roles = cluster ? [`leader ${cluster.leader || "none"}`, count(cluster.routers.length, "router")] : ["one process"];
  say($("service"), state, " ", [version, ...roles, count(nodes.length, "node")].join(" · "));
  if (alarms.length > MOST_ALARMS) alarms.push(`and ${alarms.splice(MOST_ALARMS - 1).length} more, which “rankband status” lists`);
  // A screen reader would say them again at each change.
  if ($("alarms").textContent !== alarms.join("")) say($("alarms"), ...alarms.map((text) => element("li", {}, userText(text))));
}
