import { request } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { signIn } from "../core/session.js";
import { brand } from "../parts/sidebar.js";
import { prose } from "../parts/text.js";

const LARGEST_FILE_BYTES = 65_536;

export function signInPage(reason) {
  const problem = h("div", { role: "alert" });
  const complain = (message) => patch(problem, h("p.notice.bad", prose(message)));
  const tryWith = (finding) => finding.then(verified).then(signIn, (error) => complain(error.message));
  const typed = h("input", { type: "password", autocomplete: "off", required: true });
  const picker = h("input", { type: "file", onchange: () => tryWith(tokenIn(picker.files[0])) });
  const onsubmit = (event) => {
    event.preventDefault();
    tryWith(Promise.resolve(typed.value.trim()));
  };
  const ondrop = (event) => {
    event.preventDefault();
    tryWith(tokenIn(event.dataTransfer.files[0]));
  };
  if (reason) complain(reason);
  return h(
    "main.sign-in",
    { ondrop, ondragover: (event) => event.preventDefault() },
    h(
      "form.panel",
      { onsubmit },
      brand(),
      h("h1", "Sign in"),
      h("label", "Paste a token", typed),
      h("button.primary", "Sign in"),
      h("label.drop", "Or choose a credentials file, or drop it here", picker),
      problem,
      h(
        "p.muted",
        prose("`orbit dev` writes one to `.orbit/credentials.json`. The token is kept until this tab closes."),
      ),
    ),
  );
}

/** The file's `url` is ignored: the token goes only to the node that served this page. */
async function tokenIn(file) {
  try {
    return JSON.parse(await file.slice(0, LARGEST_FILE_BYTES).text()).token.trim();
  } catch {
    throw new Error("That is not a credentials file: it should be JSON with a `token`."); // The parser's message quotes the file.
  }
}

async function verified(secret) {
  if (!/^[!-~]{1,1024}$/.test(secret)) throw new Error("That is not a token: paste the value of `token` alone.");
  try {
    await request("GET", "/v1/namespace", undefined, secret);
  } catch (error) {
    if (error.code !== "PERMISSION_DENIED") throw error; // A token without this scope may have others.
  }
  return secret;
}
