// The form for a new leaderboard. The service checks the rules, and says what is wrong with them.
import { element, isolated } from "../common.js";
import { buttons, card, change, checkbox, field, form, select, summary, withId } from "./parts.js";
import { go } from "./scope.js";

const PERIODS = { ALL_TIME: "All time", DAILY: "Daily", WEEKLY: "Weekly", MONTHLY: "Monthly", SEASON: "Seasons", ROUND: "Scheduled rounds" };

const text = (title, name, attributes) => field(title, element("input", { name, autocapitalize: "none", autocomplete: "off", ...attributes }));
const whole = (title, name, attributes) => text(title, name, { type: "number", min: "0", ...attributes });
const choice = (title, name, options) => field(title, select({ name }, Object.entries(options)));
const group = (title, ...fields) => element("fieldset", { class: "controls" }, element("legend", {}, title), ...fields);

export function createView(scope) {
  const conditions = [];
  // Fields that count, and show, only while `applies` holds for the form's values.
  function when(applies, ...fields) {
    const set = element("fieldset", { class: "conditional" }, ...fields);
    conditions.push((values) => (set.hidden = set.disabled = !applies(values)));
    return set;
  }
  const hasPeriod = (name) => (values) => values.getAll("periods").includes(`PERIOD_${name}`);
  const zones = element("datalist", { id: "zones" }, ...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
  const create = {
    text: "Create",
    kind: "primary",
    type: "submit",
    async work(signal) {
      const { leaderboard } = await change("CreateLeaderboard", { leaderboard: rulesFrom(new FormData(made)) }, signal);
      go({ leaderboard: leaderboard.id }, `${isolated(leaderboard.id)} is ready for scores.`);
    },
  };
  const made = form(
    { class: "rules" },
    () => {},
    group("Leaderboard", text("Id", "id", { required: true }), checkbox("Anyone may read it", { name: "public" })),
    group(
      "Scores",
      choice("A player's score is", "operator", { OPERATOR_SUM: "The sum of their points", OPERATOR_BEST: "Their best", OPERATOR_LATEST: "Their latest" }),
      choice("First comes", "order", { ORDER_HIGH_FIRST: "The highest", ORDER_LOW_FIRST: "The lowest" }),
      choice("Shown as", "score_format", { SCORE_FORMAT_NUMBER: "A number", SCORE_FORMAT_DURATION: "A time, as 1:23.456" }),
      whole("Decimals", "decimals", { placeholder: "0" }),
      choice("Subscore", "subscore_order", { "": "None", ORDER_HIGH_FIRST: "Highest first", ORDER_LOW_FIRST: "Lowest first" }),
      choice("Ties", "ties", { TIES_SHARED: "Share a rank", TIES_EARLIEST: "Go to the earliest" }),
    ),
    group(
      "Periods",
      element("div", { class: "checks" }, ...Object.entries(PERIODS).map(([name, title]) => checkbox(title, { name: "periods", value: `PERIOD_${name}`, checked: name === "ALL_TIME" }))),
      text("Time zone", "time_zone", { placeholder: "UTC", list: "zones" }),
      zones,
      when(hasPeriod("SEASON"), whole("Days in a season", "season_days", { placeholder: "until ended" })),
      when(
        hasPeriod("ROUND"),
        text("Rounds start at (cron)", "cron", { required: true, placeholder: "0 18 * * 5" }),
        whole("Minutes in a round", "round_minutes", { min: 1, placeholder: "to the next" }),
      ),
    ),
    group(
      "Groups and regions",
      choice("Groups", "grouping", { "": "None", GROUPING_BESIDE_GLOBAL: "Beside everyone, as clans", GROUPING_ONLY: "Only, as tracks", league: "A league's cohorts" }),
      when((values) => values.get("grouping").startsWith("GROUPING"), checkbox("Rank groups by their totals", { name: "group_totals" })),
      when(
        (values) => values.get("grouping") === "league",
        text("Divisions, lowest first", "divisions", { required: true, placeholder: "bronze, silver, gold" }),
        whole("Cohort size", "cohort_size", { required: true, value: 30 }),
        whole("Move up", "promote", { value: 5 }),
        whole("Move down", "demote", { value: 5 }),
      ),
      when((values) => values.get("grouping") !== "league", text("Regions", "regions", { placeholder: "eu, us" })),
      when(
        (values) => values.get("regions"),
        choice("A score shows in", "region_rule", { REGION_RULE_EVENT: "The region it was played in", REGION_RULE_HOME: "The player's home region" }),
      ),
    ),
    group(
      "Limits",
      whole("Days to keep events", "keep_days", { min: 1, placeholder: "for ever" }),
      whole("Attempts a period", "max_attempts", { placeholder: "any" }),
      whole("Write partitions", "partitions", { min: 1, placeholder: "1" }),
      checkbox("Players must join first", { name: "join_required" }),
    ),
    buttons(scope, create),
  );
  made.oninput = made.onchange = () => conditions.forEach((apply) => apply(new FormData(made)));
  made.oninput();
  return [withId("create", card("New leaderboard", summary("How it ranks cannot be changed later."), made))];
}

function rulesFrom(values) {
  const given = (name) => values.get(name)?.trim() || undefined;
  const numberIn = (name) => given(name) && Number(given(name));
  const seconds = (name, each) => given(name) && `${each * numberIn(name)}s`;
  const list = (name) => given(name)?.split(",").map((one) => one.trim()).filter(Boolean);
  const each = (read, ...names) => Object.fromEntries(names.map((name) => [name, read(name)]));
  const isLeague = given("grouping") === "league";
  return {
    ...each(given, "id", "operator", "order", "score_format", "subscore_order", "ties", "time_zone", "region_rule"),
    ...each(numberIn, "decimals", "season_days", "max_attempts", "partitions"),
    ...each((name) => values.has(name), "public", "group_totals", "join_required"),
    periods: values.getAll("periods"),
    regions: list("regions"),
    keep_events: seconds("keep_days", 86400),
    schedule: given("cron") && { cron: given("cron"), duration: seconds("round_minutes", 60) },
    grouping: isLeague ? undefined : given("grouping"),
    league: isLeague ? { divisions: list("divisions"), ...each(numberIn, "cohort_size", "promote", "demote") } : undefined,
  };
}
