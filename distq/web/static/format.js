// Numbers and times, in words.

export const number = (n) => n.toLocaleString("en-US");

export const compact = (n) => n.toLocaleString("en-US", { notation: "compact" });

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds <= 0) return "0 s";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const whole = Math.floor(seconds);
  for (const [size, unit, part, partUnit] of [
    [86400, "d", 3600, "h"],
    [3600, "h", 60, "min"],
    [60, "min", 1, "s"],
  ]) {
    const rest = Math.floor((whole % size) / part);
    if (whole >= size) return `${Math.floor(whole / size)} ${unit}${rest ? ` ${rest} ${partUnit}` : ""}`;
  }
  return `${whole} s`;
}

export function time(seconds, timeStyle = "medium") {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle } : { dateStyle: "medium", timeStyle });
}

/** One of the totals' days, which begin at midnight in UTC. */
export const day = (seconds) => new Date(seconds * 1000).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

export const hour = (seconds) => new Date(seconds * 1000).toLocaleString([], { weekday: "short", hour: "numeric", minute: "2-digit" });

const SENTENCES = new Set(["message", "sentence", "text", "advice", "wakesOn", "warnings"]);
const SERVERS_TIME = /(?<=\b(?:at|before|since|until) )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g;

/** An answer in which the server's own sentences give their times as `time` does, and not in UTC. */
export function withLocalTimes(value, name) {
  if (Array.isArray(value)) return value.map((item) => withLocalTimes(item, name));
  if (value?.constructor === Object && name !== "labels") {
    return Object.fromEntries(Object.entries(value).map(([key, own]) => [key, withLocalTimes(own, key)]));
  }
  const isSentence = typeof value === "string" && SENTENCES.has(name);
  return isSentence ? value.replace(SERVERS_TIME, (text) => time(Date.parse(text) / 1000)) : value;
}

export function some(names, most = 4) {
  if (names.length <= most) return names.join(", ");
  return `${names.slice(0, most - 1).join(", ")} and ${number(names.length - most + 1)} more`;
}

const BINARY = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** One of Kubernetes' exact amounts, rounded for the eye: 24574599Ki is 23.44Gi, and 1500m is 1.5. */
export function quantity(text) {
  const [, digits, suffix] = /^(\d+)(m|[KMGTPE]i|)$/.exec(text) ?? [];
  if (digits === undefined) return text;
  if (!BINARY.includes(suffix)) return number(digits / (suffix ? 1000 : 1));
  let [value, at] = [Number(digits), BINARY.indexOf(suffix)];
  while (value >= 1024 && at < BINARY.length - 1) [value, at] = [value / 1024, at + 1];
  return number(Number(value.toPrecision(4))) + BINARY[at];
}

const IN_BYTES = /memory|storage|hugepages/;

/** Resources and their plain numbers, as in "2 cpu, 1.5Gi memory". */
export function amounts(all) {
  const amount = (name, n) => (IN_BYTES.test(name) && n >= 1024 ? quantity(`${Math.round(n / 1024)}Ki`) : number(n < 100 ? Number(n.toPrecision(3)) : Math.round(n)));
  return Object.entries(all).sort().map(([name, n]) => `${amount(name, n)} ${name}`).join(", ");
}
