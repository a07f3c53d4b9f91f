from datetime import timedelta

import chat_agent
import pytest
from chat_agent import chat, refund, think


@pytest.fixture
def orbit_app(monkeypatch):
    monkeypatch.setattr(chat_agent, "SECONDS_PER_TOKEN", 0)
    return chat_agent.app


def approve(handle):
    asked = next(chunk.value for chunk in handle.stream() if isinstance(chunk.value, dict) and "ask" in chunk.value)
    handle.signal("approval", True, correlation_key=asked["key"])


def test_an_approved_refund_is_paid_once_although_a_worker_is_lost(orbit):
    orbit.lose_worker(think)
    handle = chat.start("Where is my order?")
    approve(handle)

    assert handle.result() == "Your refund is on its way. Sorry about the parcel."
    assert orbit.submitted(refund) == ["A17"]
    retried = "".join(chunk.value for chunk in handle.stream() if chunk.generation == 2)
    assert retried == "Let me look at your order and its parcel. "


def test_nothing_is_paid_if_nobody_answers_in_a_day(orbit):
    began = orbit.now

    assert "not approved" in chat.start("Where is my order?").result()
    assert orbit.now - began >= timedelta(days=1)
    assert orbit.submitted(refund) == []
