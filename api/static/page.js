// Connects the page's controls to the modules that do the work.

import { adoptToken, refreshAccount, showSigning } from "./account.js";
import { byId } from "./dom.js";
import { clearJobs, refreshJobs, searchJobs, showNewestJobs, turnPage } from "./jobs.js";
import { clearResult, watchJob } from "./result.js";
import { upload } from "./upload.js";

/** A browser reports a typed token only when its field is left, which may be long after a drop. */
function takeToken() {
  if (!adoptToken()) return false;
  clearResult();
  clearJobs();
  return true;
}

const checkToken = () => refreshAccount().then(refreshJobs, () => {}); // which shows its own failure

async function send(files) {
  if (!files.length) return;
  const sign = byId("sign").checked;
  takeToken();
  const id = await upload(files, sign);
  if (id === null) return checkToken();
  showNewestJobs();
  await watchJob(id);
  refreshJobs();
}

function on(id, kind, action) {
  byId(id).addEventListener(kind, (event) => {
    if (kind === "submit") event.preventDefault();
    action(event);
  });
}

on("token", "change", () => takeToken() && checkToken());
on("token-form", "submit", () => {
  takeToken();
  checkToken();
});
on("sign", "change", showSigning);
on("files", "change", ({ target }) => {
  send([...target.files]);
  target.value = "";
});
on("search-form", "submit", searchJobs);
on("search", "input", ({ target }) => target.value || searchJobs());
on("older", "click", () => turnPage(true));
on("newer", "click", () => turnPage(false));
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") send([...event.dataTransfer.files]);
  });
}

byId("token").value = sessionStorage.getItem("token") ?? "";
takeToken();
checkToken();
