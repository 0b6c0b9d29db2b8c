// What both pages share. Text only ever enters a page as text nodes.

const ROOT = new URL("..", import.meta.url);

// A key may come after the # of a link, which no server sees. It is kept for this tab alone.
const linked = new URLSearchParams(location.hash.slice(1)).get("key");
if (linked) {
  sessionStorage.setItem("key", linked);
  history.replaceState(null, "", location.pathname + location.search);
}

export const $ = (id) => document.getElementById(id);
export const number = (value) => BigInt(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
export const boardPath = (leaderboard) => `v1/boards/${encodeURIComponent(leaderboard)}`;
// In the query, since a browser takes an id of "." or ".." out of a path.
export const playerPath = (board, what, player) => `${board}/${what}/?player_id=${encodeURIComponent(player)}`;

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
  made.append(...children.filter((child) => child != null && child !== false));
  return made;
}

export function say(target, text) {
  target.textContent = text;
  target.hidden = !text;
}

// Scores are int64, which a Number cannot always hold.
export function score(units, decimals) {
  const value = BigInt(units);
  const size = value < 0n ? -value : value;
  const one = 10n ** BigInt(decimals);
  const fraction = decimals ? "." + String(size % one).padStart(decimals, "0") : "";
  return (value < 0n ? "−" : "") + number(size / one) + fraction;
}

export async function request(path, { query = {}, body, signal } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) url.searchParams.append(name, value);
  }
  const key = sessionStorage.getItem("key");
  const headers = key ? { authorization: `Bearer ${key.replace(/[^!-~]/g, "?")}` } : {};
  const method = body ? "POST" : "GET";
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) }).catch(
    (error) => Promise.reject(signal?.aborted ? error : new Error("The server does not answer.")),
  );
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? response.statusText), { code: response.status });
}

export const call = async (path, options) => (await request(path, options)).json();
export const admin = (name, body = {}) => call(`v1/admin/${name}`, { body });
export const needsKey = (error) => error.code === 401 || error.code === 403;

export function askForKey(error) {
  $("main").hidden = true;
  $("sign-in").hidden = false;
  say($("key-problem"), sessionStorage.getItem("key") ? error.message : "");
  $("key").focus();
  $("sign-in").onsubmit = (event) => {
    event.preventDefault();
    const key = $("key").value.trim();
    key ? sessionStorage.setItem("key", key) : sessionStorage.removeItem("key");
    location.reload();
  };
}
