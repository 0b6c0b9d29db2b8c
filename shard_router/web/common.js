// What both pages share: elements, formats, requests and keys. Text only ever enters a page as text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const [, space, name] = tag.match(/^(svg:)?(.*)/);
  const made = space
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) made.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(made.style, value);
    else if (value) made.setAttribute(key, value);
  }
  made.append(...children.filter(isShown));
  return made;
}

// Fills an element with texts and nodes, and hides it while there are none.
export function say(target, ...children) {
  target.replaceChildren(...children.filter(isShown));
  target.hidden = !target.hasChildNodes();
}

const isShown = (child) => child != null && child !== false && child !== "";

// Formats

export const number = (value) => BigInt(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
const twoDigits = (value) => String(value).padStart(2, "0");

// Scores are int64, which a Number cannot always hold. `format` is as GetFormat gives it.
export function score(units, { decimals = 0, is_duration = false } = {}) {
  const value = BigInt(units);
  const size = value < 0n ? -value : value;
  const one = 10n ** BigInt(decimals);
  const fraction = decimals ? "." + String(size % one).padStart(decimals, "0") : "";
  return (value < 0n ? "−" : "") + (is_duration ? clock : number)(size / one) + fraction;
}

// 0:59, 1:23, 1:02:03
export function clock(allSeconds) {
  const all = BigInt(allSeconds);
  const [hours, minutes, seconds] = [all / 3600n, (all / 60n) % 60n, all % 60n];
  return `${hours ? `${hours}:${twoDigits(minutes)}` : minutes}:${twoDigits(seconds)}`;
}

// Rounded up, so that nobody reads "top 5%" who lacks the tier of the top 5%.
export function topPercent(percent) {
  const digits = { maximumFractionDigits: 1, maximumSignificantDigits: 2, roundingPriority: "morePrecision" };
  return `top ${percent.toLocaleString("en", { ...digits, roundingMode: "ceil" })}%`;
}

const DAY = { year: "numeric", month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

// "Aug 3, 2026, 14:30 UTC", in the reader's zone. `options` are Intl's, such as `second` or `timeZone`.
export const moment = (time, options) => new Date(time).toLocaleString("en", { ...DAY, ...MINUTE, timeZoneName: "short", ...options });

const KINDS = new Map([
  ["all", "All time"],
  ["daily", "Today"],
  ["weekly", "This week"],
  ["monthly", "This month"],
  ["season", "This season"],
  ["round", "Latest round"],
]);

// A kind of period or one period, in words. Its name is already in the leaderboard's zone.
export function periodName(period) {
  const written = (time, options) => new Date(time).toLocaleString("en", { timeZone: "UTC", ...options });
  let found;
  if (/^\d{4}-\d\d-\d\d$/.test(period)) return written(period, { weekday: "short", ...DAY });
  if (/^\d{4}-\d\d$/.test(period)) return written(period, { year: "numeric", month: "long" });
  if ((found = period.match(/^(\d{4})-W(\d\d)$/))) {
    // January 4 is always in week 1.
    const monday = new Date(`${found[1]}-01-04`);
    monday.setUTCDate(4 - ((monday.getUTCDay() + 6) % 7) + 7 * (found[2] - 1));
    return `Week of ${written(monday, DAY)}`;
  }
  if ((found = period.match(/^season-(\d+)$/))) return `Season ${found[1]}`;
  if ((found = period.match(/^round-(.{16})(b?)$/))) {
    return `Round of ${written(`${found[1]}Z`, { ...DAY, ...MINUTE })}${found[2] && " (after the clock change)"}`;
  }
  return KINDS.get(period) ?? period;
}

// These would turn round the text that follows them, or break out of a <bdi>.
const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069\u2029\u0085\x1c-\x1e]/g;
// U+2800 is the blank Braille cell.
export const isBlank = (text) => /^[\s\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]*$/u.test(text);

// Anyone's text, made unable to disturb what is around it. `isolated` is for a dialog or an <option>.
export const userText = (text, attributes) => element("bdi", attributes, text.replace(DIRECTION_CONTROLS, ""));
export const isolated = (text) => `\u2068${text.replace(DIRECTION_CONTROLS, "")}\u2069`;

// What to call an entry's player: never blank.
export function nameOf({ display_name = "", player_id = "" }) {
  if (!isBlank(display_name)) return display_name;
  return !player_id ? "(erased)" : isBlank(player_id) ? "(no name)" : player_id;
}

// Requests

const ROOT = new URL("..", import.meta.url);
const DEADLINE_SECONDS = 10;
const MOST_PAUSE_SECONDS = 15;

export const boardPath = (leaderboard) => `v1/boards/${encodeURIComponent(leaderboard)}`;
// In the query, since a browser takes an id of "." or ".." out of a path.
export const playerPath = (board, what, player) => `${board}/${what}/?player_id=${encodeURIComponent(player)}`;

// An error has the HTTP status as `code` and the API's as `status`. With no answer, `code` is 0.
export const noAnswer = (message = "The server does not answer.") => Object.assign(new Error(message), { code: 0 });
export const needsKey = (error) => error.code === 401 || error.code === 403;
export const isTransient = (error) => error.code === 0 || error.code === 408 || error.code === 429 || error.code >= 500;

// Runs `work(signal, extend)`, and aborts it after `seconds` without a call of `extend`.
export async function withDeadline(seconds, outerSignal, work) {
  const deadline = new AbortController();
  const signal = AbortSignal.any([deadline.signal, outerSignal].filter(Boolean));
  let timer;
  function extend() {
    clearTimeout(timer);
    timer = setTimeout(() => deadline.abort(noAnswer(`The server did not answer in ${seconds} seconds.`)), 1000 * seconds);
  }
  extend();
  try {
    return await work(signal, extend);
  } finally {
    clearTimeout(timer);
    // Even a reply that has come is dropped, if what it was for is gone.
    signal.throwIfAborted();
    // This closes a stream that was not read to its end.
    deadline.abort();
  }
}

// A response whose body is still to be read. It has no deadline: most callers want `call`.
export async function request(path, { query = {}, body, signal, key = savedKey() } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) url.searchParams.append(name, value);
  }
  const headers = key ? { authorization: `Bearer ${key.replace(/[^!-~]/g, "?")}` } : {};
  // Without "no-store", a browser holds a request back until an earlier one for the same URL ends.
  const options = { method: body ? "POST" : "GET", headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(url, options).catch(() => Promise.reject(noAnswer()));
  // A CDN may answer for a server that is down.
  if (response.headers.get("age") > DEADLINE_SECONDS) throw noAnswer();
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { code: response.status, status: error?.status });
}

// The reply's JSON. It is a POST if there is a `body`. It never returns once `signal` is aborted.
export function call(path, { seconds = DEADLINE_SECONDS, signal, ...options } = {}) {
  return withDeadline(seconds, signal, async (signal) => {
    const response = await request(path, { ...options, signal });
    return response.json().catch(() => Promise.reject(noAnswer("The server's answer was cut short.")));
  });
}

export const admin = (name, body = {}, options = {}) => call(`v1/admin/${name}`, { ...options, body });

// One place on a page where work happens, one piece at a time:
//
//   const lookUp = new Action($("lookup-problem"), { busy: $("lookup-button") });
//   lookUp.run(async (signal) => show(await call(path, { signal })));
//
// A new run aborts the one before it. A failure shows in `problem`, with a button to try again.
export class Action {
  #problem;
  #options;
  #current;
  #timer;

  // `busy` has aria-busy meanwhile. With `retries`, which is for reads, a transient failure is tried again
  // by itself. `onError` hears of each failure, and returns true if it has dealt with it.
  constructor(problem, { busy, retries = false, onError } = {}) {
    this.#problem = problem;
    this.#options = { busy, retries, onError };
  }

  isRunning = false;

  // Resolves to whether the work was done.
  run(work) {
    this.cancel();
    return this.#attempt(work, 0);
  }

  cancel() {
    this.#stop();
    say(this.#problem);
  }

  #stop() {
    this.#current?.abort();
    clearTimeout(this.#timer);
    this.#setRunning(false);
  }

  #setRunning(isRunning) {
    this.isRunning = isRunning;
    this.#options.busy?.setAttribute("aria-busy", isRunning);
  }

  async #attempt(work, failures) {
    this.#stop();
    const { signal } = (this.#current = new AbortController());
    // For work that goes on and on, to say that it has recovered.
    const recovered = () => {
      failures = 0;
      say(this.#problem);
    };
    this.#setRunning(true);
    try {
      await work(signal, recovered);
      if (!signal.aborted) recovered();
      return true;
    } catch (error) {
      if (!signal.aborted) this.#fail(error, work, failures);
      return false;
    } finally {
      if (!signal.aborted) this.#setRunning(false);
    }
  }

  #fail(error, work, failures) {
    // It is a fault of the page's own.
    if (error.code === undefined) reportError(error);
    if (this.#options.onError?.(error)) return;
    const onclick = () => this.run(work);
    say(this.#problem, userText(error.message), " ", element("button", { type: "button", onclick }, "Try again"));
    if (this.#options.retries && isTransient(error)) {
      // At random, so that all readers do not come back at once.
      const seconds = Math.min(2 ** (failures + 1), MOST_PAUSE_SECONDS) * (0.5 + Math.random() / 2);
      this.#timer = setTimeout(() => this.#attempt(work, failures + 1), 1000 * seconds);
    }
  }
}

// Keys. One is kept for this tab alone.

export const savedKey = () => sessionStorage.getItem("key");
export const forgetKey = () => sessionStorage.removeItem("key");

// A key may come after the # of a link, which no server sees.
function takeLinkedKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return false;
  sessionStorage.setItem("key", key);
  history.replaceState(history.state, "", location.pathname + location.search);
  return true;
}
takeLinkedKey();
addEventListener("hashchange", () => takeLinkedKey() && location.reload());

// Puts the form #sign-in, which has #key and #key-problem, in place of #main.
export function askForKey(error) {
  $("main").hidden = true;
  $("sign-in").hidden = false;
  say($("key-problem"), savedKey() && error?.message);
  if (error?.code === 401) forgetKey();
  $("key").focus();
  $("sign-in").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key").value.trim());
    location.reload();
  };
}
