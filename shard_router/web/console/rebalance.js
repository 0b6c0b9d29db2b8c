// Previewing a rebalance, and confirming it. The service does exactly the previewed plan, or refuses.
import { admin, count, element, number, periodName, say, userText } from "../common.js";
import { colorsOf } from "./bands.js";
import { drawBands } from "./chart.js";
import { buttons, card, change, field, form, problemLine, progress, summary, withId } from "./parts.js";

const PREVIEW_DEADLINE_SECONDS = 20;
// The status has an alarm up long before this, if the service is gone.
const MOVE_DEADLINE_SECONDS = 300;

function fullest(bands) {
  const held = new Map();
  for (const { nodes, players } of bands) for (const node of nodes) held.set(node, (held.get(node) ?? 0) + players);
  return number(Math.max(...held.values()));
}

export function rebalanceCard(scope, { status, format, ref }) {
  const bands = element("input", { id: "band-count", type: "number", min: 1, max: 4096, placeholder: "automatic" });
  const [button, problem] = [element("button", {}, "Preview"), problemLine()];
  const [plan, work] = [element("div", { id: "plan", role: "status" }), element("div")];
  const previewing = scope.action(problem, { busy: button });
  let colorOf = colorsOf([]);

  function describe(verb, { before, after }) {
    const board = [ref.leaderboard, periodName(ref.period), ref.region].filter(Boolean).join(", ");
    const sizes = `from ${count(before.length, "band")} to ${after.length}. The fullest node: ${fullest(before)} players to ${fullest(after)}.`;
    return [element("p", {}, userText(board), ` ${verb} ${sizes}`), drawBands(after, colorOf, { format, hasGroups: format.has_groups })];
  }

  async function move(request, signal) {
    bands.disabled = button.disabled = true;
    try {
      say(plan, ...describe("went", await change("Rebalance", request, signal, MOVE_DEADLINE_SECONDS)));
      status.askNow();
    } catch (error) {
      // The same plan would only be refused again.
      if (error.status !== "FAILED_PRECONDITION" && error.status !== "NOT_FOUND") throw error;
      say(plan, element("p", { class: "problem" }, userText(error.message)));
    } finally {
      bands.disabled = button.disabled = false;
    }
  }

  function preview() {
    const request = { board: ref, bands: Number(bands.value), now: true };
    say(plan);
    previewing.run(async (signal) => {
      const reply = await admin("Rebalance", { ...request, dry_run: true }, { signal, seconds: PREVIEW_DEADLINE_SECONDS });
      const confirm = { text: "Move the board", kind: "primary", work: (signal) => move({ ...request, plan: reply.plan }, signal) };
      say(plan, ...describe("would go", reply), buttons(scope, confirm));
    });
  }

  bands.oninput = () => {
    previewing.cancel();
    say(plan);
  };
  status.listen(work, ({ nodes, running_work }) => {
    colorOf = colorsOf(nodes);
    const own = running_work.filter(({ name }) => name.includes(`${ref.leaderboard}/${ref.period}`));
    say(work, ...own.map((one) => summary(userText(one.name), " ", ...progress(one))));
  });
  return withId("rebalance", card("Rebalance", form({}, preview, field("Bands", bands), button), problem, plan, work));
}
