// Sends files, and shows how far it is.

import { refreshAccount } from "./account.js";
import { call } from "./client.js";
import { button, byId, element } from "./dom.js";
import { bringIntoView, clearResult, filesOf, show } from "./result.js";
import { byteSize } from "./words.js";

/** A browser reports each of these faults, if it is left to meet them, as a broken network. */
async function refuseEarly(files, size, account) {
  if (size > account.max_upload) {
    const limit = `the service takes ${byteSize(account.max_upload)} at a time`;
    throw new Error(`That is ${byteSize(size)}, and ${limit}. Send fewer or smaller files.`);
  }
  for (const file of files) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`${file.name} cannot be read. If it is a folder, send the files in it.`);
    });
  }
}

/** The new job's ID, or null. An upload goes on if something else takes the result area over. */
export async function upload(files, sign) {
  const view = clearResult();
  const stop = new AbortController();
  const what = filesOf(files.map((file) => file.name));
  const size = files.reduce((sum, file) => sum + file.size, 0);
  const bar = Object.assign(element("progress", ""), { value: 0 });
  bar.setAttribute("aria-label", "Uploading");
  const percent = element("span", "quiet", `0% of ${byteSize(size)}`);
  const onProgress = (fraction) => {
    bar.value = fraction;
    percent.textContent = `${Math.floor(fraction * 100)}% of ${byteSize(size)}`;
  };
  const cancel = button("Cancel the upload", () => stop.abort(new Error("You cancelled the upload.")));
  show("", [`Uploading ${what}…`], element("div", "controls", bar, percent, cancel));
  byId("lost-uploads").replaceChildren();
  bringIntoView();
  try {
    await refuseEarly(files, size, await refreshAccount(stop.signal));
    const body = new FormData();
    for (const file of files) body.append("file", file);
    const job = await call(`v1/jobs?sign=${sign}`, { method: "POST", body, signal: stop.signal, onProgress });
    return view.aborted ? null : job.id;
  } catch (error) {
    const words = [element("b", "", `No result for ${what}. `), error.message];
    if (view.aborted) byId("lost-uploads").append(element("p", "failed", ...words));
    else show("failed", words);
    return null;
  }
}
