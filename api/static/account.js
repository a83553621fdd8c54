// The token, and whether what it sends will be signed.

import { call, useToken } from "./client.js";
import { byId, element, fill } from "./dom.js";
import { shortKey } from "./words.js";

let token = null;
let account = null; // the answer of v1/token

export function showSigning() {
  const [box, note] = [byId("sign"), byId("sign-note")];
  const signing = account?.signing;
  box.disabled = signing?.available === false;
  if (box.disabled) {
    box.checked = false;
    fill(note, "quiet", `Files will not be signed: ${signing.reason}.`);
  } else if (!box.checked) {
    fill(note, "quiet", "Files will be checked, and not signed.");
  } else {
    const key = signing ? [" with key ", element("code", "", shortKey(signing.key_id))] : [", if the token may sign"];
    fill(note, "quiet", "Approved files will be signed", ...key, ".");
  }
}

/** Takes the field's token into use. False if that is the one in use already. */
export function adoptToken() {
  const typed = byId("token").value.trim();
  if (typed === token) return false;
  [token, account] = [typed, null];
  useToken(token);
  sessionStorage.setItem("token", token);
  const help = ["The service's operator makes one with ", element("code", "", "occlum-serve token new"), "."];
  fill(byId("token-note"), "quiet", ...(token ? ["Checking the token…"] : help));
  showSigning();
  return true;
}

export async function refreshAccount(signal) {
  const asked = token;
  try {
    const answer = await call("v1/token", { signal });
    if (asked === token) {
      account = answer;
      fill(byId("token-note"), "quiet", `Using the token “${account.name}”, which may ${account.scopes.join(" and ")}.`);
      showSigning();
    }
    return answer;
  } catch (error) {
    if (asked && asked === token && !signal?.aborted) fill(byId("token-note"), "failed", error.message);
    throw error;
  }
}
