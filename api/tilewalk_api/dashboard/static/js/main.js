// Starts the dashboard: finds out who the user is, then opens the page that the address names.

import { currentAddress, pageAddress, setTitle } from "./core/addresses.js";
import { get, server } from "./core/api.js";
import { element, fill } from "./core/dom.js";
import { watch } from "./core/polling.js";
import { leaveScroll } from "./core/scrolling.js";
import { startTheme } from "./core/theme.js";
import { forgetToken, signOut, token } from "./core/token.js";
import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job/page.js";
import { jobsPage } from "./pages/jobs.js";
import { labPage } from "./pages/lab.js";
import { forgetOthersDrafts } from "./pages/new/draft.js";
import { newJobPage } from "./pages/new/page.js";
import { signInPage } from "./pages/sign-in.js";
import { showOutages } from "./widgets/outages.js";
import { button, linkButton } from "./widgets/parts.js";
import { empty, failure, loading } from "./widgets/states.js";

// A page takes `{signal, query, match, session}` and returns its nodes. Leaving it aborts `signal`.
const PAGES = [
  [/^(jobs)?$/, jobsPage],
  [/^jobs\/(\w+)$/, jobPage],
  [/^new$/, newJobPage],
  [/^compare$/, comparePage],
  [/^lab$/, labPage],
  [/^/, missingPage],
];

const [main, navigation, account] = ["main", "nav", "#account"].map((selector) =>
  document.querySelector(selector),
);
let session = null;
let leaving = new AbortController();

function missingPage() {
  setTitle("No such page");
  const back = linkButton("All jobs", pageAddress("jobs"));
  return element("div.card", {}, empty("No such page", "The address may be cut short.", back));
}

function replacePage(build) {
  leaving.abort();
  leaving = new AbortController();
  const scroll = leaveScroll();
  fill(main, build(leaving.signal));
  navigation.hidden = !session;
  fill(
    account,
    session?.user && [element("span.user", {}, session.user), button("Sign out", signOut, "link")],
  );
  scroll(leaving.signal);
  (main.querySelector("[data-first]") ?? main).focus({ preventScroll: true });
}

function openPage() {
  if (!session) return;
  const { path, query } = currentAddress();
  const [pattern, page] = PAGES.find(([candidate]) => candidate.test(path));
  for (const link of navigation.querySelectorAll("a")) {
    link.ariaCurrent = link.hash === pageAddress(path.split("/")[0] || "jobs") ? "page" : null;
  }
  replacePage((signal) => page({ signal, query, session, match: path.match(pattern) }));
}

function askForToken(reason) {
  session = null;
  forgetToken();
  replacePage(() => signInPage(reason));
}

function start() {
  replacePage((signal) => {
    const retry = watch(signal, {
      load: () => get("ui/session", { signal }),
      show(found) {
        session = found;
        forgetOthersDrafts(session.user);
        openPage();
      },
      fail: (error) => (error.status === 401 ? refused(error) : fill(main, failure(error, retry))),
    });
    return loading();
  });
}

function refused() {
  askForToken(token() && "Your token is no longer accepted. Sign in with a new one.");
}

server.addEventListener("refused", () => session && refused());
window.addEventListener("hashchange", openPage);
document.querySelector("#skip").addEventListener("click", () => main.focus());
startTheme(document.querySelector("#theme"));
showOutages(document.querySelector("#outage"));
start();
