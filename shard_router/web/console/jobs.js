// The jobs that have not ended, and all that the leader is doing.
import { admin, periodName, say, userText } from "../common.js";
import { badge, buttons, card, change, keptById, problemLine, progress, summary, Table, withId } from "./parts.js";
import { POLL_DEADLINE_SECONDS } from "./scope.js";

const MOST_JOBS = 100;

export function jobsView(scope, { status }) {
  const cancel = ({ id, kind }) =>
    buttons(scope, {
      text: "Cancel",
      question: () => `Cancel ${kind} job ${id}? What it has done stays.`,
      async work(signal) {
        await change("CancelJob", { id }, signal);
        askNow();
        return "Cancelled.";
      },
    });
  const subject = ({ board, player_id }) => [board?.leaderboard, board?.period && periodName(board.period), board?.region, player_id];
  const state = ({ running, problem }) => [
    running ? badge("running", "good") : problem ? badge("failing", "bad") : badge("waiting"),
    " ",
    ...(running ? progress(running) : []),
    problem && userText(problem),
  ];
  const jobs = new Table(
    [
      ["Job", ({ id, kind }) => `${kind} ${id}`, "heading"],
      ["About", (job) => userText(subject(job).filter(Boolean).join(", ")), "wraps"],
      ["State", state, "wide"],
      ["", keptById(cancel), "actions"],
    ],
    { empty: "No job is waiting or running." },
  );
  const [problem, more] = [problemLine(), summary()];
  const askNow = scope.poll({ problem, figures: jobs.element }, async (signal) => {
    const page = await admin("ListJobs", { limit: MOST_JOBS }, { signal, seconds: POLL_DEADLINE_SECONDS });
    jobs.show(page.jobs);
    say(more, page.next_page_token && `These are the oldest ${MOST_JOBS}.`);
  });

  const work = new Table(
    [
      ["Work", ({ name }) => userText(name), "wide"],
      ["State", (one) => (one.fails ? badge("failing", "bad") : [badge("running", "good"), " ", ...progress(one)])],
    ],
    { empty: "Nothing is running." },
  );
  status.listen(work.element, ({ running_work, failing_work }) => work.show([...running_work, ...failing_work.map((name) => ({ name, fails: true }))]));
  status.askNow();
  return [withId("jobs", card("Jobs", jobs.element, more, problem)), withId("work", card("The leader's work", work.element))];
}
