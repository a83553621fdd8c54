// Requests to the service. Each failure becomes a sentence on what happened and what to do.

const NO_ANSWER =
  "The service did not answer. Check your connection and that occlum-serve is running, then try again.";
const ADVICE = {
  "storage-quota": "Send less at once, or ask the service's operator for a higher quota.",
  401: "Check that all of it was copied, or ask the service's operator for a new one.",
  403: "Ask the service's operator for a token with that scope.",
  413: "Send fewer or smaller files.",
  429: "Wait a little, or cancel jobs that you no longer need.",
  500: "Tell the service's operator.",
  502: "Try again in a minute.",
  503: "Try again in a minute.",
  504: "Try again in a minute.",
  507: "Tell the service's operator.",
};
const PASSING = [429, 500, 502, 503, 504];

let token = "";

export function useToken(text) {
  token = text;
}

/** `passing` says that asking again may help. */
const failure = (message, passing = false) => Object.assign(new Error(message), { passing });

function authorization() {
  if (!token) throw failure("Enter a token first.");
  if (!/^[!-~]+$/.test(token)) {
    throw failure("This is not a token: a token has no spaces, and no letters outside ASCII. Copy it again.");
  }
  return `Bearer ${token}`;
}

async function refusal({ status, response }) {
  const { detail, code } = (await response.text().then(JSON.parse).catch(() => null)) ?? {};
  const what = detail ? `The service says: ${detail}.` : `The service, or a proxy before it, answered with error ${status}.`;
  return failure(`${what} ${ADVICE[code] ?? ADVICE[status] ?? ""}`.trim(), PASSING.includes(status));
}

/** The answer, as a Blob. It uses XMLHttpRequest, since fetch tells nothing of an upload's progress. */
export function request(path, { method = "GET", body, signal, onProgress } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const xhr = new XMLHttpRequest();
    const abort = () => xhr.abort();
    xhr.open(method, path);
    xhr.setRequestHeader("Authorization", authorization());
    xhr.responseType = "blob";
    if (onProgress) xhr.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    xhr.onload = async () => (xhr.status < 300 ? resolve(xhr.response) : reject(await refusal(xhr)));
    xhr.onerror = () => reject(failure(NO_ANSWER, true));
    xhr.onabort = () => reject(signal?.reason ?? failure(NO_ANSWER, true));
    xhr.onloadend = () => signal?.removeEventListener("abort", abort);
    signal?.addEventListener("abort", abort);
    xhr.send(body);
  });
}

/** Nothing is returned once `options.signal` has been aborted, so no stale answer is shown. */
export async function call(path, options = {}) {
  const text = await (await request(path, options)).text();
  options.signal?.throwIfAborted();
  try {
    return JSON.parse(text);
  } catch {
    throw failure("The answer did not come from occlum-serve. If a proxy wants you to log in, reload the page.");
  }
}

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

export const cancelJob = (id) => call(`${jobPath(id)}/cancel`, { method: "POST" });

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export async function download(path, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await request(path));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
