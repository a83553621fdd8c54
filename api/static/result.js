// The result area. It shows one thing at a time: an upload, a job, or a failure.

import { fileCard } from "./card.js";
import { call, cancelJob, jobPath, pause } from "./client.js";
import { button, byId, element, fill } from "./dom.js";
import { OUTCOMES, count, outcome, signatures, tally } from "./words.js";

const RETRY_SECONDS = 3;

let current = new AbortController();

/** Empties the area. The signal is aborted when something else takes the area over. */
export function clearResult() {
  current.abort();
  current = new AbortController();
  show("", []);
  return current.signal;
}

export function show(className, words, ...content) {
  fill(byId("status"), className, ...words);
  fill(byId("results"), "", ...content);
}

export function bringIntoView() {
  byId("view").focus({ preventScroll: true });
  byId("view").scrollIntoView({ block: "nearest" });
}

export const filesOf = (names) => (names.length === 1 ? names[0] : count(names.length, "file"));

function showPending(job) {
  const signing = job.sign ? " What is approved will be signed." : "";
  const bar = element("progress", "");
  bar.setAttribute("aria-label", "Verifying");
  const words = `Verifying ${filesOf(job.files.map((file) => file.path))}…${signing}`;
  show("", [words], element("div", "controls", bar, button("Cancel this job", () => cancelJob(job.id))));
}

function showFinished(job) {
  // Among the approved, those that were refused a signature come first.
  const rank = ({ file }) => OUTCOMES.indexOf(outcome(job, file)) * 2 + (file.error ? 0 : 1);
  const files = job.files.map((file, number) => ({ file, number })).sort((a, b) => rank(a) - rank(b));
  const numbers = tally(job).flatMap(([kind, number], n) => [n > 0 && ", ", element("span", kind, `${number} ${kind}`)]);
  const [className, signed] = signatures(job);
  const words = [`${count(files.length, "file")}: `, ...numbers, job.sign && element("span", className, ` · ${signed}`)];
  show("tally", words, ...files.map(({ file, number }) => fileCard(job, file, number)));
}

/** Shows a job until it is finished, or the area is taken over. It outlasts a restart of the service. */
export async function watchJob(id) {
  const signal = clearResult();
  show("quiet", ["Fetching the job…"]);
  bringIntoView();
  let pending = false;
  for (;;) {
    try {
      const job = await call(`${jobPath(id)}?wait=${pending ? 20 : 0}`, { signal });
      if (job.status !== "pending") {
        showFinished(job);
        break;
      }
      if (pending) await pause(0.2); // a service that is stopping answers at once
      else showPending(job);
      pending = true;
    } catch (error) {
      if (signal.aborted) return;
      pending = false;
      show("failed", [error.message, error.passing && " The job is not lost, and this page keeps asking for it."]);
      if (!error.passing) break;
      await pause(RETRY_SECONDS);
    }
  }
  // Someone who has gone on to type elsewhere is not pulled away.
  if (!document.activeElement.matches("#token, #search")) bringIntoView();
}
