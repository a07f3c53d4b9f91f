// Shows the sign-in page, or else the page that the address names.

import { actorsPage } from "../pages/actors.js";
import { attentionPage } from "../pages/attention.js";
import { auditPage } from "../pages/audit.js";
import { queuePage } from "../pages/queue.js";
import { queuesPage } from "../pages/queues.js";
import { schedulePage } from "../pages/schedule.js";
import { schedulesPage } from "../pages/schedules.js";
import { searchPage } from "../pages/search.js";
import { signInPage } from "../pages/sign-in.js";
import { taskPage } from "../pages/task.js";
import { tasksPage } from "../pages/tasks.js";
import { workersPage } from "../pages/workers.js";
import { workflowPage } from "../pages/workflow.js";
import { workflowsPage } from "../pages/workflows.js";
import { markCurrent, sidebar } from "../parts/sidebar.js";
import { empty, heading } from "../parts/text.js";
import { get } from "./api.js";
import { attentionFeeds } from "./attention.js";
import { h } from "./dom.js";
import { me, session, token } from "./session.js";
import { trafficFeed } from "./traffic.js";

const SECTIONS = [
  { name: "queues", title: "Queues", list: queuesPage, one: queuePage },
  { name: "attention", title: "Needs attention", list: attentionPage },
  { name: "tasks", title: "Tasks", list: tasksPage, one: taskPage },
  { name: "workflows", title: "Workflows", list: workflowsPage, one: workflowPage },
  { name: "schedules", title: "Schedules", list: schedulesPage, one: schedulePage },
  { name: "workers", title: "Workers", list: workersPage },
  { name: "actors", title: "Actors", list: actorsPage },
  { name: "audit", title: "Audit", list: auditPage },
  { name: "search", title: "Search", list: searchPage, isUnlisted: true },
];

let signedIn = new AbortController();

async function start(reason) {
  signedIn.abort();
  signedIn = new AbortController();
  if (token() === null) {
    document.title = "Sign in · Orbit";
    document.body.replaceChildren(signInPage(reason));
    document.querySelector("input").focus();
    return;
  }
  const { signal } = signedIn;
  Object.assign(me, await get("/v1/token").catch(() => ({ name: null, scopes: null })));
  if (signal.aborted) return;
  const traffic = trafficFeed(signedIn.signal);
  const attention = attentionFeeds(signal);
  const main = h("main", { tabindex: -1 });
  const toasts = h("div", { id: "toasts", role: "status" });
  document.body.replaceChildren(sidebar(SECTIONS, attention, signedIn.signal), main, toasts);

  let shown = new AbortController();
  const navigate = () => {
    shown.abort();
    shown = new AbortController();
    show(main, { traffic, attention }, AbortSignal.any([shown.signal, signedIn.signal]));
  };
  addEventListener("hashchange", navigate, { signal: signedIn.signal });
  navigate();
}

function show(main, feeds, signal) {
  const { name, id, query } = address();
  const section = SECTIONS.find((each) => each.name === name);
  const page = (id ? section?.one : section?.list) ?? missingPage;
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  document.querySelector("dialog")?.close();
  document.title = `${section?.title ?? "Not found"} · Orbit`;
  markCurrent(name, query);
  main.replaceChildren(h("div.page", page({ signal, ...feeds, id, query })));
  (document.getElementById(focused) ?? main).focus({ preventScroll: true }); // A filter keeps the focus.
  scrollTo(0, 0);
}

/** Reads `#/SECTION/ID?QUERY`. */
function address() {
  const [, name, id, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash);
  try {
    return { name: name || "queues", id: decodeURIComponent(id), query: new URLSearchParams(query) };
  } catch {
    return {};
  }
}

function missingPage() {
  return [heading("Not found"), empty("The console has no such page.")];
}

session.addEventListener("change", (event) => start(event.detail));
start();
