// Asks for a token, and keeps it only once the server has accepted it.

import { setTitle } from "../core/addresses.js";
import { get } from "../core/api.js";
import { element, fill } from "../core/dom.js";
import { signIn } from "../core/token.js";
import { checkbox, field } from "../widgets/parts.js";
import { failure, prose } from "../widgets/states.js";

const REFUSED = "That token was refused. It may be mistyped, or have been revoked.";
const FIT_FOR_A_HEADER = /^[\x21-\x7e]+$/;

/** `reason` says why the user is here, if they did not just arrive. */
export function signInPage(reason) {
  setTitle("Sign in");
  const token = element("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    "data-first": true,
  });
  const lasting = checkbox("Stay signed in on this browser");
  const errors = element("div", {}, reason && failure({ message: reason }));

  async function onsubmit(event) {
    event.preventDefault();
    const typed = token.value.trim();
    try {
      if (!FIT_FOR_A_HEADER.test(typed)) throw new Error(REFUSED);
      await get("ui/session", { as: typed });
      signIn(typed, lasting.control.checked);
    } catch (error) {
      fill(errors, failure(error.status === 401 ? { message: REFUSED } : error));
      token.select();
    }
  }

  return element(
    "form.card.stack.sign-in",
    { onsubmit },
    element("h1", {}, "Sign in"),
    // Password managers file a secret under a user's name.
    element("input", { type: "text", autocomplete: "username", value: "tilewalk", hidden: true }),
    field("Token", token, prose("Whoever runs this server makes one with `tilewalk users add`.")),
    lasting,
    errors,
    element("button.primary", {}, "Sign in"),
  );
}
