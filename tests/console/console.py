"""The console, as tests drive it: by roles and labels, like someone with a screen reader."""

import json

from playwright.sync_api import expect


class Console:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.faults, self.requested = [], []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._note)
        page.on("request", lambda request: self.requested.append(request.url))

    def _note(self, message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def remember(self, token):
        self.page.add_init_script(f"sessionStorage.setItem('orbit.token', {json.dumps(token)})")

    def open(self, address=""):
        self.page.goto(f"{self.url}/console#/{address}")

    def poll_now(self):
        """Spares the wait for the page's next poll: it asks again whenever its tab comes into view."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def row(self, panel, text):
        return self.panel(panel).get_by_role("listitem").filter(has_text=text)

    def step(self, name):
        return self.page.get_by_role("option").filter(has=self.page.get_by_text(name, exact=True))

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()

    def confirm(self, label):
        self.press(label, self.dialog)
        expect(self.dialog).to_have_count(0)


def settled(api, kind, body):
    """Submits a task or starts a workflow, and gives it once it is at rest."""
    return at_rest(api, kind, api.post(f"/v1/{kind}", body))


def at_rest(api, kind, item):
    return api.get(f"/v1/{kind}/{item['id']}", wait_ms=30_000)


def start(api, name, steps, output=None):
    api.post("/v1/workflow-definitions", {"name": name, "steps": steps, "output": output})
    return api.post("/v1/workflows", {"definition": name, "business_key": name})
