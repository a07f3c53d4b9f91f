// The token. It lasts as long as the tab, and leaves it only in the Authorization header.

// A proxy may serve several clusters under different prefixes of one origin, and each has its own token.
const KEY = `orbit.token${location.pathname.replace(/\/console$/, "")}`;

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
