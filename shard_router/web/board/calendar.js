// A leaderboard's periods: the list to choose from, and the countdown. Times are by the service's clock.
import { clock, element, moment, periodName } from "../common.js";
import { EARLIER_PERIODS } from "./reads.js";

const KIND_NAMES = { daily: "Days", weekly: "Weeks", monthly: "Months", season: "Seasons", round: "Rounds" };
const DAY_SECONDS = 86_400;

const timeOf = (text) => (text ? Date.parse(text) : Infinity);

export class Calendar {
  #format;
  #skew;
  // By kind: its `periods`, latest first, and whether it `hasEarlier` ones.
  #kinds = new Map();

  constructor(format) {
    this.#format = format;
    this.#skew = timeOf(format.now) - Date.now();
    for (const [kind, given] of Map.groupBy(format.calendar, (period) => period.kind)) {
      const periods = given.filter(({ ends_at }, index) => !index || timeOf(ends_at) > timeOf(format.created_at));
      this.#kinds.set(kind, { periods, hasEarlier: periods.length < given.length || given.length > EARLIER_PERIODS });
    }
  }

  get #now() {
    return Date.now() + this.#skew;
  }

  // Whether a period has ended or begun since the format was read.
  get isOutdated() {
    const changes = [...this.#format.calendar.map(({ ends_at }) => ends_at), this.#format.next_round_starts_at].map(timeOf);
    return changes.some((time) => time > timeOf(this.#format.now) && time <= this.#now);
  }

  // The period that a kind means now, or none its first kind's. A period means itself.
  resolve = (period) => this.#kinds.get(period || this.#format.periods[0])?.periods[0].name ?? period;

  // The opposite, as far as it goes.
  kindIfCurrent = (period) => this.#format.periods.find((kind) => this.resolve(kind) === this.resolve(period)) ?? period;

  // As the service would describe a period that nobody has played in.
  emptyBoard(asked) {
    const period = this.resolve(asked);
    const { ends_at } = this.#format.calendar.find(({ name }) => name === period) ?? {};
    const frozen = timeOf(ends_at) <= this.#now || !this.#format.current_periods.includes(period);
    return { ref: { period }, total_players: 0, ends_at, frozen };
  }

  oldest = (kind) => this.#kinds.get(kind).periods.at(-1).name;

  // `given` starts with the oldest of its kind so far.
  addEarlier(given) {
    const known = this.#kinds.get(given[0].kind);
    known.periods.push(...given.slice(1));
    known.hasEarlier = given.length > EARLIER_PERIODS;
  }

  // For a <select>. An option with `data-earlier` asks for more of that kind.
  options() {
    return [...this.#kinds].map(([kind, { periods, hasEarlier }]) => {
      const label = KIND_NAMES[kind];
      const options = [kind, ...periods.slice(1).map(({ name }) => name)].map((value) => element("option", { value }, periodName(value)));
      const more = hasEarlier && element("option", { "data-earlier": kind }, `Earlier ${label.toLowerCase()}…`);
      return label ? element("optgroup", { label }, ...options, more) : options[0];
    });
  }

  countdown({ ref, ends_at, frozen }) {
    const [now, end] = [this.#now, timeOf(ends_at)];
    const isLatestRound = this.#kinds.has("round") && ref.period === this.resolve("round");
    const next = isLatestRound ? timeOf(this.#format.next_round_starts_at) : Infinity;
    const left = (time) => timeLeft(Math.max(Math.ceil((time - now) / 1000), 0));
    // Before the first round, that one is the latest.
    if (next < end) return `Starts in ${left(next)}`;
    if (end === Infinity) return "";
    if (now < end && !frozen) return `Ends in ${left(end)}`;
    return `Ended ${moment(end)}${next < Infinity ? ` · next round in ${left(next)}` : ""}`;
  }
}

function timeLeft(seconds) {
  const days = Math.floor(seconds / DAY_SECONDS);
  return days ? `${days}d ${Math.floor((seconds % DAY_SECONDS) / 3600)}h ${Math.floor((seconds % 3600) / 60)}m` : clock(seconds);
}
