// The address, which holds what is in view; and scopes, which end all work that was for an earlier view.
import { Action, element } from "../common.js";

const FIELDS = ["view", "leaderboard", "period", "region", "group", "totals", "player"];
const POLL_SECONDS = 2;
// A reply that takes longer is no news of the present.
export const POLL_DEADLINE_SECONDS = 5;

export function readAddress() {
  const query = new URLSearchParams(location.search);
  return Object.fromEntries(FIELDS.map((name) => [name, query.get(name) ?? ""]));
}

const urlOf = (address) => `${location.pathname}?${new URLSearchParams(Object.entries(address).filter(([, value]) => value))}`;
export const writeAddress = (address) => history.replaceState(null, "", urlOf(address));

let show;

export function onNavigation(listener) {
  show = listener;
  addEventListener("popstate", () => show());
}

export function go(address, notice) {
  history.pushState(null, "", urlOf(address));
  show(notice);
}

export function link(address, ...children) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(address);
    scrollTo(0, 0);
  }
  return element("a", { href: urlOf(address), onclick }, ...children);
}

export class Scope {
  #parts = [];
  #onKeyRefused;

  constructor(onKeyRefused) {
    this.#onKeyRefused = onKeyRefused;
  }

  // A scope that can also end sooner.
  inner() {
    const inner = new Scope(this.#onKeyRefused);
    this.#parts.push(() => inner.end());
    return inner;
  }

  end() {
    for (const end of this.#parts) end();
  }

  action(problem, { onError, ...options } = {}) {
    const handle = (error) => (error.code === 401 ? this.#onKeyRefused(error) : onError?.(error));
    const action = new Action(problem, { ...options, onError: handle });
    this.#parts.push(() => action.cancel());
    return action;
  }

  // Repeats `work` while the tab is on show. `figures` is marked old from a failure to the next success.
  // Gives a function that starts the next round now.
  poll({ problem, figures, waitsFirst, onError }, work) {
    const markOld = (error) => (figures?.classList.add("old"), onError?.(error));
    const action = this.action(problem, { retries: true, onError: markOld });
    async function repeat(signal, recovered) {
      if (waitsFirst) await nextRound();
      while (!signal.aborted) {
        await work(signal);
        if (signal.aborted) return;
        figures?.classList.remove("old");
        recovered();
        await nextRound();
      }
    }
    action.run(repeat);
    return () => action.run(repeat);
  }
}

async function nextRound() {
  await new Promise((resolve) => setTimeout(resolve, 1000 * POLL_SECONDS));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
