// The dashboard's own addresses. They follow a `#`, so they never reach the server.

import { address } from "./api.js";

export const pageAddress = (path, query) => address(`#/${path}`, query);
export const jobAddress = (id) => pageAddress(`jobs/${id}`);

export function currentAddress() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path, query: new URLSearchParams(query) };
}

/** Records a page's own state in the address, without opening the page again. */
export function rememberQuery(query) {
  history.replaceState(history.state, "", pageAddress(currentAddress().path, query));
}

export function setTitle(title) {
  document.title = `${title} · Tilewalk`;
}
