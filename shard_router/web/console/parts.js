// What the console's sections are made of: cards, tables, lists in pages, and buttons that change something.
import { admin, element, nameOf, say, userText } from "../common.js";
import { link } from "./scope.js";

const CHANGE_DEADLINE_SECONDS = 20;

export const card = (title, ...children) => element("section", { class: "card" }, element("h2", {}, title), ...children);
export const withId = (id, made) => Object.assign(made, { id });
export const problemLine = () => element("p", { class: "problem", role: "alert", hidden: true });
export const summary = (...children) => element("p", { class: "summary" }, ...children);
export const badge = (text, kind = "quiet") => element("span", { class: `badge ${kind}` }, text);
export const field = (title, input) => element("label", {}, title, input);
export const checkbox = (title, attributes) => element("label", {}, element("input", { type: "checkbox", ...attributes }), title);

// `options` are [value, text] pairs.
export function select(attributes, options, chosen) {
  const option = ([value, text]) => new Option(text, value, false, value === chosen);
  return element("select", attributes, ...options.map(option));
}

export function form(attributes, submit, ...children) {
  const onsubmit = (event) => (event.preventDefault(), submit(event.target));
  return element("form", { class: "controls", ...attributes, onsubmit }, ...children);
}

// A name is anyone's to choose, so the id stands beside it.
export function who(player) {
  const [name, id] = [nameOf(player), player.player_id];
  return [userText(name), id && name !== id && userText(id, { class: "id" })];
}

export function playerLink({ leaderboard, period, region, group }, player) {
  return player.player_id ? link({ view: "players", leaderboard, period, region, group, player: player.player_id }, ...who(player)) : nameOf(player);
}

// A column is [title, cell, class]; `cell` gives an item's text or nodes. A false column is left out.
// Where it `stacks`, a narrow screen gets a block for each row.
export class Table {
  #columns;
  #body = element("tbody");
  #table;
  #empty;
  #emptyText;
  #shown;

  constructor(columns, { empty, stacks = true } = {}) {
    this.#columns = columns.filter(Boolean);
    const heads = this.#columns.map(([title, , kind]) => element("th", { class: kind, scope: "col" }, title));
    const head = element("thead", {}, element("tr", {}, ...heads));
    this.#table = element("table", { class: stacks && "stacks", hidden: true }, head, this.#body);
    this.#empty = summary("Loading…");
    this.#emptyText = empty;
    this.element = element("div", { class: "scrolls" }, this.#table, this.#empty);
  }

  // A cell gets a function that puts another item in its row's place.
  #row(item) {
    const replace = (other) => row.replaceWith(this.#row(other));
    const cell = ([title, fill, kind]) => element("td", { class: kind, "data-title": title.textContent ?? title }, ...[fill(item, replace)].flat());
    const row = element("tr", {}, ...this.#columns.map(cell));
    return row;
  }

  add(items) {
    this.#body.append(...items.map((item) => this.#row(item)));
    this.#table.hidden = !this.#body.hasChildNodes();
    say(this.#empty, this.#table.hidden && this.#emptyText);
  }

  // Rows that have not changed are left alone, and so are the focus and the selection in them.
  show(items) {
    if (this.#shown === JSON.stringify(items)) return;
    this.#shown = JSON.stringify(items);
    this.#body.replaceChildren();
    this.add(items);
  }
}

// `read(token, signal)` gives a page's items and the next token.
export function paged(scope, table, read, moreText = "Show more") {
  const [problem, more] = [problemLine(), element("button", { type: "button", class: "more", hidden: true }, moreText)];
  const action = scope.action(problem, { busy: more, retries: true });
  let token = "";
  async function readMore(signal) {
    const [items, next] = await read(token, signal);
    table.add(items);
    token = next;
    more.hidden = !next;
  }
  // The second click of a double click is no wish for a second page.
  more.onclick = (event) => event.detail < 2 && action.run(readMore);
  action.run(readMore);
  return element("div", {}, table.element, problem, more);
}

// An admin call that changes something. The service goes on with it even if its reply is lost.
export function change(name, body, signal, seconds = CHANGE_DEADLINE_SECONDS) {
  return admin(name, body, { signal, seconds }).catch((error) => {
    if (error.code === 0) error.message += " The change may still be made. Trying again is safe.";
    throw error;
  });
}

// Buttons, with their outcome or their error beside them. One works at a time.
// Each is { text, kind, question, work }; `work(signal)` may give a sentence.
export function buttons(scope, ...choices) {
  const [problem, outcome] = [problemLine(), element("span", { class: "outcome", role: "status" })];
  const onError = () => queueMicrotask(() => problem.scrollIntoView({ block: "nearest" }));
  const action = scope.action(problem, { onError });
  const made = choices.filter(Boolean).map(({ text, kind, type = "button", question, work }) => {
    async function attempt(signal) {
      // Also before another try, since a field may have been edited.
      if (question && !confirm(question())) return;
      outcome.textContent = "Working…";
      let sentence;
      try {
        sentence = await work(signal);
      } finally {
        outcome.textContent = sentence ?? "";
      }
    }
    function onclick(event) {
      event.preventDefault();
      if (!action.isRunning && event.target.form?.reportValidity() !== false) action.run(attempt);
    }
    return element("button", { type, class: kind, onclick }, text);
  });
  return element("div", { class: "buttons" }, ...made, outcome, problem);
}

// For a list that is read again and again: what `make` gives for an id is kept, with its state.
export function keptById(make) {
  const made = new Map();
  return (item) => made.get(item.id) ?? made.set(item.id, make(item)).get(item.id);
}

// How far a piece of the leader's work has got.
export const progress = ({ step, done, total }) => [step, " ", Number(total) > 0 && element("progress", { max: total, value: done })];
