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

/** The name and scopes of the token, once the node has told them. */
export const me = { name: null, scopes: null };

/** While the scopes are not known, everything is offered, and the node refuses what it must. */
export const can = (scope) => me.scopes?.includes(scope) ?? true;
