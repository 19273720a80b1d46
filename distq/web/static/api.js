// Calls to the server.

import { withLocalTimes } from "./format.js";
import { currentRoute, queryString } from "./route.js";

const TOKEN = "distq token";

export class ApiError extends Error {
  /** The status is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const setToken = (token) => localStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

export const get = (path, params = {}) => call(path, params, {});

export const post = (path, body) => call(path, {}, { method: "POST", body: JSON.stringify(body) });

/** Those of the address bar's parameters that have these names, and the page's place. */
export const pick = (params, ...names) =>
  Object.fromEntries([...names, "continue"].map((name) => [name, params[name]]));

async function call(path, params, options) {
  const { partition } = currentRoute().params;
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${localStorage.getItem(TOKEN)}`;
  let response, answer;
  try {
    const url = `/api/v1/${path}${queryString({ partition, ...params })}`;
    response = await fetch(url, { headers, signal: AbortSignal.timeout(120_000), ...options });
    answer = await response.json();
  } catch {
    throw new ApiError(response?.status ?? 0, response ? "See the server's log." : "");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return withLocalTimes(answer);
}
