// One dialog for every action on many: it counts, shows what it will act on, acts, and says what became of each.

import { h, patch } from "../core/dom.js";
import { Feed, OFTEN, refreshAll } from "../core/feed.js";
import { capitalised, count, plural, words } from "../core/format.js";
import { filterFacts } from "../parts/filters.js";
import { button, clipped, failure, idLink, muted, prose } from "../parts/text.js";
import { footer, openDialog, toast } from "./dialog.js";
import { reasonField } from "./fields.js";

const SAMPLE = 5;
const SHOWN_OF_A_KIND = 200;
const PARTICULARS = /\b[0-9a-f]{32}\b|\d{4}-\d\d-\d\dT[\d:.]+Z?|(?<=revision )\d+/g;

/**
 * An item is `{ id, name, business_key, changed, reason }`. The job's `count`, `act` and `recheck` yield pages of them.
 * `act` gets the form's values and the items that were counted. `outcome` gives a changed item's words and tone.
 * `recheck` tells how ids stand now: those that `act` did not meet, and those for which `isPending` holds.
 */
export function askForAll(job) {
  const { verb, noun, filter } = job;
  const status = h("div.progress", { role: "status" });
  const problem = h("div", { role: "alert" });
  const [details, fields, controls] = [h("div.live"), h("div.live"), h("div.buttons")];
  const example = job.error && h("div", muted("The latest error"), failure(job.error));
  const form = h("form", filterFacts(filter), example, status, details, fields, footer(problem, controls));
  const { dialog, closed } = openDialog(`${words(verb)} ${noun}s`, form);
  const closing = () => button("Close", () => dialog.close());
  const complain = (error) => patch(problem, h("p.notice.bad", prose(error.message)));

  async function preview() {
    patch(controls, closing());
    patch(status, "Counting…");
    const found = [];
    for await (const page of job.count()) {
      if (closed.aborted) return;
      found.push(...page);
      patch(status, `Counting… ${count(found.length)} so far.`);
    }
    const { true: chosen = [], false: others = [] } = Object.groupBy(found, (item) => item.changed);
    const label = `${words(verb)} ${plural(chosen.length, noun)}`;
    const offer = () => {
      patch(status, chosen.length ? h("strong", `${label}?`) : `There is no ${noun} to ${verb}.`);
      patch(controls, closing(), chosen.length > 0 && h(`button.${job.style ?? "primary"}`, label));
      fields.hidden = false;
    };
    patch(details, itemList(job, chosen, SAMPLE), outcomes(job, others, "Will be left alone"));
    patch(fields, chosen.length > 0 && [job.fields(), reasonField()]);
    offer();
    form.onsubmit = (event) => {
      event.preventDefault();
      run(chosen).catch((error) => {
        offer();
        if (closed.aborted) toast(error.message, "bad");
        else complain(error);
      });
    };
  }

  /** Throws only if no page was answered, so that the form can be sent again. */
  async function run(chosen) {
    const pages = job.act(Object.fromEntries(new FormData(form)), chosen);
    const left = new Set(chosen.map((item) => item.id));
    const results = new Map();
    let isStopped = false;
    const stop = ({ target }) => (isStopped = target.disabled = true);
    const showProgress = () => {
      const value = chosen.length - left.size;
      patch(status, `${count(value)} of ${count(chosen.length)} done`, h("progress", { value, max: chosen.length }));
      patch(details, outcomes(job, [...results.values()]));
    };
    const take = (page) => page.forEach((item) => (left.delete(item.id) || item.changed) && results.set(item.id, item));
    fields.hidden = true;
    patch(problem);
    patch(controls, button("Stop", stop));
    patch(status, `0 of ${count(chosen.length)} done`, h("progress"));
    let ending = "";
    try {
      for await (const page of pages) {
        take(page);
        showProgress();
        if ((isStopped || closed.aborted) && left.size) {
          ending = `Stopped, with ${count(left.size)} not reached.`;
          break;
        }
      }
      if (!ending) for await (const page of job.recheck?.([...left]) ?? []) take(page.map(unmatched));
      if (!ending && left.size) ending = `${count(left.size)} no longer exist.`;
    } catch (error) {
      if (!results.size) throw error;
      ending = `Interrupted, with no answer about ${count(left.size)}.`;
      complain(error);
    }
    refreshAll();
    const report = () => `${summary(job, [...results.values()])} ${ending}`;
    if (closed.aborted) return toast(report(), "idle");
    patch(controls, closing());
    controls.firstChild.focus();
    // What is still under way is followed to its end.
    new Feed(closed, OFTEN, async () => {
      const pending = [...results.values()].filter((item) => item.changed && job.isPending?.(item));
      for await (const page of job.recheck?.(pending.map((item) => item.id)) ?? []) {
        for (const { id, state } of page) results.get(id).state = state;
      }
    }).watch(() => {
      patch(status, h("strong", report()));
      patch(details, outcomes(job, [...results.values()]));
    });
  }

  form.onsubmit = (event) => event.preventDefault();
  preview().catch((error) => {
    patch(status);
    complain(error);
  });
}

const unmatched = (item) => ({
  ...item,
  changed: false,
  reason: item.reason ?? `it is ${item.state}, and no longer matches the filter`,
});

function summary({ outcome, noun }, items) {
  const kinds = Map.groupBy(items, (item) => (item.changed ? outcome(item)[0] : "left alone"));
  const parts = [...kinds].map(([text, alike]) => `${plural(alike.length, noun)} ${text}`);
  return parts.length ? `${parts.join("; ")}.` : "Nothing was changed.";
}

/** One line for each kind of outcome, which opens to its items. */
function outcomes(job, items, skipped = "Left alone") {
  const kindOf = (item) =>
    item.changed ? job.outcome(item) : [`${skipped}: ${item.reason.replace(PARTICULARS, "…")}`, "warn"];
  return [...Map.groupBy(items, (item) => kindOf(item)[0])].map(([text, alike]) =>
    h(
      `details.notice.${kindOf(alike[0])[1]}`,
      { "data-key": text },
      h("summary", h("strong", count(alike.length)), " · ", prose(capitalised(text))),
      itemList(job, alike, SHOWN_OF_A_KIND),
    ),
  );
}

function itemList({ noun }, items, most) {
  const line = ({ id, name, business_key, retried_as }) =>
    h(
      "li",
      { "data-key": id },
      idLink(`${noun}s`, id),
      clipped([name, business_key].filter(Boolean).join(" · ")),
      retried_as && h("span", "retried as ", idLink("tasks", retried_as)),
    );
  const rest = items.length - most;
  return (
    items.length > 0 &&
    h("ul.sample", items.slice(0, most).map(line), rest > 0 && h("li", muted(`And ${count(rest)} more.`)))
  );
}
