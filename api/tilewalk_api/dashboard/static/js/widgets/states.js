// What stands in for content: loading, nothing yet, and errors.

import { element } from "../core/dom.js";

/** The server's messages set names and code between backticks. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? element("code", {}, part) : part));

export const loading = () =>
  element("p.state.loading", { role: "status", "data-key": "loading" }, "Loading…");

export const quiet = (text) => element("p.state", {}, prose(text));

export const empty = (title, text, action) =>
  element("div.state.empty", {}, element("h2", {}, title), element("p", {}, prose(text)), action);

/** `tone` is `warning` or `bad`. */
export const notice = (tone, text, ...more) =>
  element(`div.notice.${tone}`, {}, element("p", {}, prose(text)), more);

/** The words of an outage give way to others once the server is back. */
export function failure(error, retry) {
  const again = retry && element("button", { type: "button", onclick: retry }, "Try again");
  return element(
    "div.failure",
    { role: "alert", "data-key": "failure" },
    element("div", { "data-outage": error.isOutage }, notice("bad", error.message)),
    again,
  );
}
