// The choice of a leaderboard, with a search among all of them.
import { $, Action, admin, element, number, userText } from "../common.js";
import { go, link, readAddress } from "./scope.js";

const MOST_SHOWN = 50;

async function listLeaderboards(signal) {
  const names = [];
  let page = {};
  do {
    page = await admin("ListLeaderboards", { page_token: page.next_page_token }, { signal });
    names.push(...page.leaderboards.map(({ id }) => id));
  } while (page.next_page_token);
  return names;
}

// `isOfOne(view)` says whether a view is about one leaderboard, and so stays when another is chosen.
export function setUpPicker(isOfOne) {
  const [loading, search] = [new Action($("picker-problem"), { retries: true }), $("picker-search")];
  let names;

  function addressOf(leaderboard) {
    const { view } = readAddress();
    return { view: isOfOne(view) ? view : "", leaderboard };
  }

  function matches() {
    const wanted = search.value.trim();
    const found = (names ?? []).filter((name) => name.toLowerCase().includes(wanted.toLowerCase()));
    return found.sort((a, b) => (b === wanted) - (a === wanted));
  }

  function showMatches() {
    const found = matches();
    const items = found.slice(0, MOST_SHOWN).map((name) => element("li", {}, link(addressOf(name), userText(name))));
    const rest = found.length - items.length;
    const note = !names ? "Loading…" : rest ? `${number(rest)} more. Type to find one.` : !found.length && "None found.";
    $("leaderboards").replaceChildren(...items, note ? element("li", { class: "summary" }, note) : "");
  }

  $("picker").ontoggle = () => {
    names = undefined;
    search.value = "";
    showMatches();
    if (!$("picker").open) return loading.cancel();
    search.focus();
    loading.run(async (signal) => {
      names = await listLeaderboards(signal);
      showMatches();
    });
  };
  search.oninput = showMatches;
  $("picker-form").onsubmit = (event) => {
    event.preventDefault();
    const [first] = matches();
    if (first) go(addressOf(first));
  };
  addEventListener("keydown", ({ key }) => key === "Escape" && ($("picker").open = false));
  addEventListener("pointerdown", ({ target }) => $("picker").contains(target) || ($("picker").open = false));
}
