// Calls to the server.

import { h } from "./dom.js";
import { withLocalTimes } from "./format.js";
import { currentRoute, queryString } from "./route.js";

const TOKEN = "distq token";
const REUSED_MS = 15_000;

export class ApiError extends Error {
  /** The status is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const setToken = (token) => localStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

export const get = (path, params = {}) => call(path, params, {}, readJson);

export const post = (path, body) => call(path, {}, { method: "POST", body: JSON.stringify(body) }, readJson);

const reused = new Map();

/** For totals, which cost much to add up and change little from one round to the next. */
export async function getSeldom(path, params) {
  const url = urlOf(path, params);
  if (!reused.has(url)) {
    reused.set(url, await get(path, params));
    setTimeout(() => reused.delete(url), REUSED_MS);
  }
  return reused.get(url);
}

/** Save an answer as a file. A plain link could not send the token. */
export async function download(path, params) {
  const href = URL.createObjectURL(await call(path, params, {}, (response) => response.blob()));
  h("a", { href, download: path }).click();
  URL.revokeObjectURL(href);
}

/** Those of the address bar's parameters that have these names, and the page's place. */
export const pick = (params, ...names) =>
  Object.fromEntries([...names, "continue"].map((name) => [name, params[name]]));

const urlOf = (path, params) => `/api/v1/${path}${queryString({ partition: currentRoute().params.partition, ...params })}`;

const readJson = async (response) => withLocalTimes(await response.json());

async function call(path, params, options, read) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${localStorage.getItem(TOKEN)}`;
  let response, answer;
  try {
    response = await fetch(urlOf(path, params), { headers, signal: AbortSignal.timeout(120_000), ...options });
    answer = await (response.ok ? read(response) : response.json());
  } catch {
    throw new ApiError(response?.status ?? 0, response ? "See the server's log." : "");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}
