// The token. It lasts as long as the tab, and leaves it only in the Authorization header.

const KEY = "orbit.token";

export const session = new EventTarget();

export function token() {
  return sessionStorage.getItem(KEY);
}

export function signIn(secret) {
  sessionStorage.setItem(KEY, secret);
  session.dispatchEvent(new CustomEvent("change"));
}

export function signOut(reason) {
  if (token() === null) return;
  sessionStorage.removeItem(KEY);
  session.dispatchEvent(new CustomEvent("change", { detail: reason }));
}
