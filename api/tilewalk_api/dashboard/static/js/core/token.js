// The user's token: kept until the tab closes, or for this browser if they ask.
// A page has one token for as long as it lives, so it never shows one user's things as another's.
// Signing in or out starts every open tab afresh.

const KEY = "tilewalk.token";
const STORES = [sessionStorage, localStorage];
const otherTabs = new BroadcastChannel(KEY);

let held = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** Fires `signout` in each tab, just before it starts afresh. */
export const account = new EventTarget();
export const token = () => held;

export function forgetToken() {
  for (const store of STORES) if (store.getItem(KEY) === held) store.removeItem(KEY);
  held = null;
}

function become({ value, lasting }) {
  forgetToken();
  if (value) (lasting ? localStorage : sessionStorage).setItem(KEY, value);
  else account.dispatchEvent(new Event("signout"));
  location.reload();
}

export function signIn(value, lasting) {
  localStorage.removeItem(KEY);
  otherTabs.postMessage({ value, lasting });
  become({ value, lasting });
}

export const signOut = () => signIn(null, false);

otherTabs.onmessage = ({ data }) => (data.value && data.value === held) || become(data);
