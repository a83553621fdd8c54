// One file of a finished job: its verdict, its signature, and its findings grouped by cause.

import { download, jobPath, request } from "./client.js";
import { button, element } from "./dom.js";
import { count, outcome, shortKey } from "./words.js";

const SHOWN_PROBLEMS = 20;
const SHOWN_ECHOES = 20;

function place(finding) {
  const parts = [
    finding.source && `${finding.source.file}, line ${finding.source.line}`,
    finding.symbol && `in ${finding.symbol}`,
    finding.address !== null && `at address 0x${finding.address.toString(16)}`,
  ];
  const instruction = finding.instruction && element("code", "", finding.instruction);
  return [parts.filter(Boolean).join(" · "), instruction && " · ", instruction];
}

const andMore = (number, noun) =>
  number > 0 && element("p", "quiet", `And ${count(number, `more ${noun}`)}.`);

function echoes(findings) {
  const items = findings.slice(0, SHOWN_ECHOES).map((each) => element("li", "quiet", `${each.rule}: `, ...place(each)));
  return element(
    "details", "",
    element("summary", "", `${count(findings.length, "more finding")} with this cause`),
    element("ul", "", ...items),
    andMore(findings.length - items.length, "finding"),
  );
}

function problemItem(title, [first, ...others]) {
  const facts = { First: title !== first.message && first.message, Known: first.known, Needed: first.needed, Help: first.hint };
  const lines = Object.entries(facts).map(([name, text]) => text && element("p", "", element("b", "", `${name}: `), text));
  return element(
    "li", "problem",
    element("p", "", element("code", "rejected", first.rule), " ", element("b", "", title)),
    element("p", "quiet", ...place(first)),
    ...lines,
    others.length > 0 && echoes(others),
  );
}

function problemList({ problems, findings, omitted }) {
  const items = problems
    .slice(0, SHOWN_PROBLEMS)
    .map((problem) => problemItem(problem.title, problem.findings.map((index) => findings[index])));
  return [
    items.length > 0 && element("ol", "", ...items),
    andMore(problems.length - items.length, "problem"),
    omitted > 0 && element("p", "quiet", `${count(omitted, "further finding")} went past the limit on a report.`),
  ];
}

function signingLine({ verdict, signing }) {
  if (signing.state === "signed") {
    const key = element("code", "", shortKey(signing.key_id));
    key.title = signing.key_id;
    return element("p", "", "Signed with key ", key, ".");
  }
  if (signing.state === "not-signed") {
    return element("p", verdict === "approved" ? "failed" : "", `Not signed: ${signing.reason}.`);
  }
  const how = "Not signed: that was not asked for. The loader runs only signed files.";
  return verdict === "approved" && element("p", "", how);
}

/** The report holds text from the file, so its frame may run nothing and reach nothing. */
async function reportFrame(path, title) {
  const frame = element("iframe", "");
  frame.setAttribute("sandbox", "");
  return Object.assign(frame, { title, srcdoc: await (await request(path)).text() });
}

function actions(job, file, number) {
  const report = (format) => `${jobPath(job.id)}/report?format=${format}&file=${number}`;
  const stem = file.path.replace(/\.(elf|signed)$/, "");
  const signed = () => download(`${jobPath(job.id)}/files/${number}/signed`, `${stem}.signed`);
  return element(
    "div", "controls",
    file.signing.state === "signed" && button("Download the signed file", signed, "main"),
    button("Show the full report", async (pressed) => {
      const frame = await reportFrame(report("html"), `Report on ${file.path}`);
      pressed.parentElement.after(frame);
      pressed.remove();
      frame.focus();
    }),
    button("Save as SARIF", () => download(report("sarif"), `${stem}.sarif`)),
  );
}

export function fileCard(job, file, number) {
  const kind = outcome(job, file);
  const title = element("h3", "", element("span", `badge ${kind}`, kind), " ", file.path);
  if (!file.verdict) return element("article", "", title, element("p", "", `No verdict: the file ${file.error}.`));

  // A very long batch comes with no report.
  const result = job.report?.results.find((each) => each.path === file.path && each.sha256 === file.sha256);
  const facts = [
    result?.profile && `${result.profile} profile, policy ${result.policy_version ?? 1}`,
    result?.problems.length && count(result.problems.length, "problem"),
    `SHA-256 ${file.sha256}`,
  ];
  return element(
    "article", "",
    title,
    element("p", "quiet", facts.filter(Boolean).join(" · ")),
    signingLine(file),
    ...(result ? problemList(result) : [kind === "rejected" && element("p", "", "The full report has its findings.")]),
    actions(job, file, number),
  );
}
