// The wording that the result and the list of jobs share.

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const shortKey = (id) => id.slice(0, 16); // as occlum-verify prints it

export function byteSize(size) {
  const unit = Math.min(Math.floor(Math.log2(size || 1) / 10), 3);
  return unit ? `${+(size / 1024 ** unit).toFixed(1)} ${" KMG"[unit]}iB` : count(size, "byte");
}

/** What can become of a file, with what needs attention first. Each is also a class in page.css. */
export const OUTCOMES = ["rejected", "failed", "cancelled", "pending", "approved"];

export function outcome(job, file) {
  if (file.verdict) return file.verdict;
  if (job.status === "pending") return "pending";
  return job.cancelled ? "cancelled" : "failed";
}

/** The outcomes that a job has, in order, each with its number of files. */
export function tally(job) {
  const all = job.files.map((file) => outcome(job, file));
  const numbers = OUTCOMES.map((kind) => [kind, all.filter((each) => each === kind).length]);
  return numbers.filter(([, number]) => number);
}

/** A class and a few words on the signatures of a whole job. */
export function signatures(job) {
  if (!job.sign) return ["quiet", "not asked for"];
  if (job.status === "pending") return ["quiet", "to be signed if approved"];
  const signed = job.files.filter((file) => file.signing.state === "signed");
  const withheld = job.files.some((file) => file.verdict === "approved" && file.signing.state !== "signed");
  const className = withheld ? "failed" : "quiet";
  if (!signed.length) return [className, "not signed"];
  const keys = [...new Set(signed.map((file) => shortKey(file.signing.key_id)))].join(", ");
  const some = job.files.length > 1 ? `${signed.length} of ${job.files.length} ` : "";
  return [className, `${some}signed with key ${keys}`];
}
