// Webhooks, and how their deliveries are going.
import { admin, count, element, number, userText } from "../common.js";
import { badge, buttons, card, change, keptById, problemLine, Table, withId } from "./parts.js";
import { POLL_DEADLINE_SECONDS } from "./scope.js";

export function webhooksView(scope) {
  const actions = ({ id }) =>
    buttons(
      scope,
      {
        text: "Test",
        async work(signal) {
          const { problem } = await change("TestWebhook", { id }, signal);
          return problem ? `The test failed: ${problem}` : "The receiver took the test.";
        },
      },
      {
        text: "Deliver again",
        async work(signal) {
          const { notices } = await change("RedeliverNotices", { id }, signal);
          askNow();
          return `${count(notices, "notice")} queued.`;
        },
      },
    );
  function state({ problem, waiting, given_up }) {
    if (problem || Number(given_up)) return [badge("failing", "bad"), " ", userText(problem)];
    return Number(waiting) ? badge("delivering", "warn") : badge("up to date", "good");
  }
  const table = new Table(
    [
      ["Address", ({ url }) => userText(url), "wraps heading"],
      ["Leaderboards", ({ leaderboards }) => userText(leaderboards.join(", ") || "all"), "wraps"],
      ["Waiting", ({ waiting }) => number(waiting), "number"],
      ["Given up", ({ given_up }) => number(given_up), "number"],
      ["Deliveries", state, "wide"],
      ["", keptById(actions), "actions"],
    ],
    { empty: element("span", {}, "There is no webhook. ", element("code", {}, "rankband webhooks create URL"), " makes one.") },
  );
  const problem = problemLine();
  const askNow = scope.poll({ problem, figures: table.element }, async (signal) => {
    table.show((await admin("ListWebhooks", {}, { signal, seconds: POLL_DEADLINE_SECONDS })).webhooks);
  });
  return [withId("webhooks", card("Webhooks", table.element, problem))];
}
