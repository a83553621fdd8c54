// Text from a file or the service enters the page only as text nodes, or in a sandboxed frame.

const SHOWN_FINDINGS = 20;
const byId = (id) => document.getElementById(id);
let latestView = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function say(text, className = "quiet") {
  Object.assign(byId("status"), { textContent: text, className });
}

const reporting = (action) => async (...args) => {
  try {
    await action(...args);
  } catch (error) {
    say(error.message, "failed");
  }
};

function button(label, action) {
  const node = element("button", "", label);
  node.addEventListener("click", reporting(() => action(node)));
  return node;
}

async function call(path, options = {}) {
  const token = byId("token").value.trim();
  if (!token) throw new Error("Enter a token first.");
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token}` } });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(`${problem.title ?? response.status}: ${problem.detail ?? "the request failed"}`);
}

async function save(path, name) {
  const link = element("a", "");
  link.href = URL.createObjectURL(await (await call(path)).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function findingItem(finding) {
  const address = finding.address === null ? null : `0x${finding.address.toString(16)}`;
  const source = finding.source && `${finding.source.file}:${finding.source.line}`;
  const place = [finding.symbol, address, source, finding.instruction].filter(Boolean);
  const item = element("li", "", element("code", "", finding.rule), " ", finding.message);
  if (place.length) item.append(element("p", "quiet", place.join(" · ")));
  if (finding.hint) item.append(element("p", "", `Help: ${finding.hint}`));
  return item;
}

function fileCard(job, file, number) {
  const verdict = file.verdict ?? "failed";
  const card = element("article", "", element("h3", "", `${file.path}: `, element("span", verdict, verdict)));
  if (file.error) card.append(element("p", "failed", `It ${file.error}`));
  if (!file.verdict) return card;

  // A very long batch comes with no report, and each file's full report has its findings.
  const listed = job.report?.results.find((r) => r.path === file.path && r.sha256 === file.sha256);
  const result = listed ?? { findings: [], omitted: 0 };
  const profile = result.profile ? `${result.profile} profile · ` : "";
  card.append(element("p", "quiet", `${profile}SHA-256 ${file.sha256}`));
  const shown = result.findings.slice(0, SHOWN_FINDINGS);
  const more = result.findings.length - shown.length + result.omitted;
  if (shown.length) card.append(element("ol", "", ...shown.map(findingItem)));
  if (more) card.append(element("p", "quiet", `And ${more} more.`));

  const base = `v1/jobs/${job.id}`;
  const stem = file.path.replace(/\.elf$/, "");
  if (job.sign && file.verdict === "approved" && !file.error) {
    const download = () => save(`${base}/files/${number}/signed`, `${stem}.signed`);
    card.append(button("Download the signed file", download));
  }
  card.append(
    button("Save as SARIF", () => save(`${base}/report?format=sarif&file=${number}`, `${stem}.sarif`)),
    button("Show the full report", async (pressed) => {
      const page = await (await call(`${base}/report?format=html&file=${number}`)).text();
      const frame = element("iframe", "");
      frame.setAttribute("sandbox", "");
      Object.assign(frame, { title: `Report on ${file.path}`, srcdoc: page });
      card.append(frame);
      pressed.remove();
    }),
  );
  return card;
}

async function showJob(id) {
  const view = ++latestView;
  byId("results").replaceChildren();
  say("Verifying…");
  let job;
  do {
    job = await (await call(`v1/jobs/${id}?wait=20`)).json();
    if (view !== latestView) return;
  } while (job.status === "pending");
  say("");
  byId("results").replaceChildren(...job.files.map((file, n) => fileCard(job, file, n)));
  await listJobs();
}

function outcome(job) {
  if (job.status !== "done") return job.status;
  return job.files.every((file) => file.verdict === "approved") ? "approved" : "rejected";
}

async function listJobs() {
  const { jobs } = await (await call("v1/jobs")).json();
  const rows = jobs.map((job) => {
    const others = job.files.length > 1 ? ` and ${job.files.length - 1} more` : "";
    return element(
      "tr", "",
      element("td", "", button(job.files[0].path + others, () => showJob(job.id))),
      element("td", "", new Date(job.created).toLocaleString()),
      element("td", outcome(job), outcome(job)),
    );
  });
  byId("jobs").replaceChildren(...rows);
  byId("no-jobs").textContent = jobs.length ? "" : "This token has none yet.";
}

const send = reporting(async (files) => {
  if (!files.length) return;
  const body = new FormData();
  for (const file of files) body.append("file", file);
  say("Uploading…");
  const response = await call(`v1/jobs?sign=${byId("sign").checked}`, { method: "POST", body });
  await showJob((await response.json()).id);
});

const useToken = reporting(async () => {
  sessionStorage.setItem("token", byId("token").value);
  latestView += 1;
  for (const id of ["jobs", "results", "status"]) byId(id).replaceChildren();
  if (byId("token").value) await listJobs();
});

byId("token").addEventListener("change", useToken);
byId("files").addEventListener("change", ({ target }) => {
  send([...target.files]);
  target.value = "";
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") send([...event.dataTransfer.files]);
  });
}
byId("token").value = sessionStorage.getItem("token") ?? "";
useToken();
