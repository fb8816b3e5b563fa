// The user's token: kept for this tab, or for this browser if they ask.

const KEY = "tilewalk.token";

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function keepToken(value, lasting) {
  forgetToken();
  (lasting ? localStorage : sessionStorage).setItem(KEY, value);
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
