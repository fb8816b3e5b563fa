// Requests to the server. Addresses are relative, so the dashboard works under a proxy's prefix.

import { token } from "./token.js";

const REMEMBERED_REPLIES = 60;
const OVERDUE = 3000;
const OUTAGES = [0, 502, 503, 504];

/**
 * Fires `answered` (with the bytes received), `overdue` while a reply is long in coming, and with
 * the error, `outage`, `slowed` (by a limit on the rate of requests) and `refused`.
 */
export const server = new EventTarget();

const remembered = new Map();

export class ApiError extends Error {
  constructor(status, problems, retrySeconds = null) {
    super(problems.map((problem) => problem.msg).join(" "));
    Object.assign(this, { status, problems, retrySeconds });
  }

  get isOutage() {
    return OUTAGES.includes(this.status);
  }

  /** Whether the same request may succeed later, with nothing changed. */
  get passes() {
    return this.isOutage || this.retrySeconds !== null;
  }
}

/** Leaves out empty fields, and repeats the name of a list. */
export function address(path, query = {}) {
  const fields = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null || value === "" ? [] : [[name, value]])),
  );
  return fields.length ? `${path}?${new URLSearchParams(fields)}` : path;
}

/** The problems in an error's body, which a proxy may have written in its own way. */
export function problemsIn(text, otherwise) {
  try {
    const { detail } = JSON.parse(text);
    return Array.isArray(detail) ? detail : [{ msg: detail ?? otherwise }];
  } catch {
    return [{ msg: otherwise }];
  }
}

const isOverRate = (problems) => problems[0]?.type === "requests_per_second";
const announce = (type, detail) => server.dispatchEvent(new CustomEvent(type, { detail }));

async function exchange(url, { headers, as = token(), patience, signal, ...options }) {
  let response, text;
  const waiting = setInterval(() => announce("overdue"), OVERDUE);
  try {
    const authorization = as ? { Authorization: `Bearer ${as}` } : {};
    headers = { ...authorization, ...headers };
    response = await fetch(url, {
      cache: "no-store",
      headers,
      signal: patience ? AbortSignal.timeout(patience) : signal,
      ...options,
    });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw reported(new ApiError(0, [{ msg: "The server does not answer." }]));
  } finally {
    clearInterval(waiting);
  }
  if (!OUTAGES.includes(response.status)) announce("answered", text.length);
  if (response.status < 400) return { response, text };
  const problems = problemsIn(text, `The server answered with status ${response.status}.`);
  const retrySeconds = Number(response.headers.get("Retry-After")) || null;
  // Its advice is for programs that poll.
  if (isOverRate(problems)) problems[0].msg = problems[0].msg.replace(/ Slow down.*/, "");
  throw reported(new ApiError(response.status, problems, retrySeconds));
}

function reported(error) {
  if (error.isOutage) announce("outage", error);
  if (isOverRate(error.problems)) announce("slowed", error);
  if (error.status === 401) announce("refused", error);
  return error;
}

/** A conditional request. An unchanged reply is the very object that was returned before. */
export async function get(url, options = {}) {
  const known = remembered.get(url);
  const headers = known ? { "If-None-Match": known.tag } : {};
  const { response, text } = await exchange(url, { ...options, headers });
  const reply =
    response.status === 304
      ? known
      : { tag: response.headers.get("ETag"), value: JSON.parse(text) };
  remembered.delete(url);
  if (reply.tag) remembered.set(url, reply);
  if (remembered.size > REMEMBERED_REPLIES) remembered.delete(remembered.keys().next().value);
  return reply.value;
}

/** `body` is JSON text or a file. */
export async function send(method, url, body, { headers, signal } = {}) {
  const type = typeof body === "string" ? "application/json" : "application/octet-stream";
  headers = { ...(body === undefined ? {} : { "Content-Type": type }), ...headers };
  const { text } = await exchange(url, { method, body, headers, signal });
  return text ? JSON.parse(text) : null;
}
