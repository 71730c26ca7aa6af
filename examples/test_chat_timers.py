"""Tests of the chat server's timers, on virtual time: hours pass in milliseconds.

Run them with ``pytest examples/test_chat_timers.py``.
"""

import pytest
from chat_server import Room

import phasetrio as pt
from phasetrio import events, timers
from phasetrio.testing import advance, run_until_idle


class FakeClient(events.EventEmitter):
    """A socket as far as a room can tell. It never hangs up by itself."""

    def __init__(self, record):
        super().__init__()
        self.record = record
        self.destroyed = False

    def say(self, line):
        self.emit("data", line + "\n")

    def write(self, text):
        self.record(text.strip())
        return True

    end = write

    def destroy(self):
        if not self.destroyed:
            self.destroyed = True
            self.record("cut off")
            pt.next_tick(self.emit, "close", False)


def join(room, record):
    client = FakeClient(record)
    room.join(client)
    return client


def timeline(order):
    return [(entry.time, entry.label) for entry in order.entries]


async def test_a_silent_client_is_pinged_dismissed_and_cut_off(order):
    join(Room(print, heartbeat=25, idle_timeout=60, grace=5), order)
    await advance(3600)
    assert timeline(order) == [
        (0, "* welcome, guest1"),
        (25, "PING"),
        (50, "PING"),
        (60, "* goodbye: idle"),
        (65, "cut off"),
    ]


async def test_answering_pings_keeps_a_client_in(order):
    room = Room(print, heartbeat=15, idle_timeout=20)
    client = join(room, order)
    for _ in range(240):
        await advance(15)
        client.say("PONG")
    assert order.labels == ["* welcome, guest1"] + ["PING"] * 240
    client.destroy()  # Or the test would fail, for leaving the idle timer behind.


async def test_a_burst_is_saved_once_and_a_long_one_now_and_then(order):
    room = Room(lambda messages: order(len(messages)), save_delay=2, max_save_delay=10)
    client = join(room, lambda line: None)
    for _ in range(9):
        client.say("hello")
        await advance(1.5)
    await advance(10)
    assert timeline(order) == [(10, 7), (14, 9)]
    client.destroy()


async def test_shutdown_saves_at_once_and_leaves_no_timer(order, phase_loop):
    room = Room(lambda messages: order(f"saved {messages}"))
    client = join(room, order)
    client.say("last words")
    await room.close()
    client.destroy()
    await run_until_idle()
    assert timeline(order)[1:3] == [
        (0, "* goodbye: shutting down"),
        (0, "saved ['guest1: last words']"),
    ]
    assert phase_loop.handles() == []


@pytest.mark.phasetrio(explore=200)
async def test_no_message_is_lost_when_shutdown_races_a_save(tmp_path):
    """The disk may be slow, and the save falls due just as the room closes."""
    path = tmp_path / "history"
    room = Room(lambda messages: pt.fs.write_file(path, "\n".join(messages)), save_delay=2)
    client = join(room, lambda line: None)
    client.say("first")
    await timers.sleep(2)
    client.say("second")
    await room.close()
    client.destroy()
    assert path.read_text() == "guest1: first\nguest1: second"
