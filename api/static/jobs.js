// The list of jobs: one page at a time, searched by name, and kept up to date while any is pending.

import { call, cancelJob, pause } from "./client.js";
import { button, byId, element, fill } from "./dom.js";
import { watchJob } from "./result.js";
import { signatures, tally } from "./words.js";

const PAGE = 20;
const POLL_SECONDS = 2;

let name = "";
let starts = []; // the `before` of each page after the first, up to the one that is shown
let next = null;
let rows = new Map(); // by the job's ID
let current = new AbortController();

/** One request of a search reads only so many jobs, so a page can take several. */
async function fetchPage(signal) {
  const jobs = [];
  let before = starts.at(-1);
  do {
    const query = new URLSearchParams({ limit: PAGE - jobs.length, ...(name && { name }), ...(before && { before }) });
    const answer = await call(`v1/jobs?${query}`, { signal });
    jobs.push(...answer.jobs);
    before = answer.next;
  } while (name && before && jobs.length < PAGE);
  return { jobs, before };
}

function newRow(job) {
  const found = job.files.find((file) => file.path.toLowerCase().includes(name.toLowerCase()));
  const others = job.files.length > 1 ? ` and ${job.files.length - 1} more` : "";
  const open = button((found ?? job.files[0]).path + others, () => void watchJob(job.id), "link");
  const sent = new Date(job.created).toLocaleString();
  return element("tr", "", element("td", "", open), element("td", "", sent), element("td", ""), element("td", ""));
}

/** Only cells that changed are replaced, so that the keyboard's focus stays where it is. */
function updateRow(row, job) {
  const [outcomes, signed] = [tally(job), signatures(job)];
  const state = JSON.stringify([job.status, outcomes, signed]);
  if (row.dataset.state === state) return row;
  row.dataset.state = state;
  const words = outcomes.flatMap(([kind, number], n) => [
    n > 0 && ", ",
    element("span", kind, job.files.length > 1 ? `${number} ${kind}` : kind),
  ]);
  const cancel = button("Cancel", () => cancelJob(job.id).then(() => void refreshJobs()));
  if (row.cells[2].contains(document.activeElement)) row.querySelector("button").focus();
  fill(row.cells[2], "", ...words, ...(job.status === "pending" ? [" ", cancel] : []));
  fill(row.cells[3], ...signed);
  return row;
}

function showPage(jobs, before) {
  rows = new Map(jobs.map((job) => [job.id, updateRow(rows.get(job.id) ?? newRow(job), job)]));
  const focused = document.activeElement;
  const [wanted, shown] = [[...rows.values()], byId("jobs").children];
  if (wanted.length !== shown.length || wanted.some((row, n) => row !== shown[n])) {
    byId("jobs").replaceChildren(...wanted);
    focused.focus({ preventScroll: true });
  }
  next = before;
  byId("jobs-table").hidden = !jobs.length;
  byId("older").hidden = !next;
  byId("newer").hidden = !starts.length;
}

const note = (className, text) => byId("jobs-note").textContent !== text && fill(byId("jobs-note"), className, text);

export async function refreshJobs() {
  current.abort();
  const { signal } = (current = new AbortController());
  for (let again = true; again; await pause(POLL_SECONDS)) {
    try {
      const { jobs, before } = await fetchPage(signal);
      showPage(jobs, before);
      const none = name ? `No job has a file whose name holds “${name}”.` : "This token has none yet.";
      note("quiet", jobs.length || starts.length ? "" : none);
      again = jobs.some((job) => job.status === "pending");
    } catch (error) {
      if (signal.aborted) return;
      note("failed", `The list is not up to date. ${error.message}`);
      again = error.passing;
    }
  }
}

export function clearJobs() {
  current.abort();
  [name, starts] = ["", []];
  byId("search").value = "";
  showPage([], null);
  note("quiet", "Enter a valid token to see its jobs.");
}

export function searchJobs() {
  [name, starts, rows] = [byId("search").value.trim(), [], new Map()];
  refreshJobs();
}

export function showNewestJobs() {
  byId("search").value = "";
  searchJobs();
}

export function turnPage(older) {
  if (older && !next) return; // a second click, before the page has come
  starts = older ? [...starts, next] : starts.slice(0, -1);
  next = null;
  byId("jobs-title").focus();
  refreshJobs();
}
