"""The page, in a real Chromium."""

import contextlib
import gc
import itertools
import random
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio
import trio.testing
from random_programs import Run, jobs_from_tasks, random_program
from sizes import size
from small_programs import sample_traces

import phasetrio as pt
from phasetrio import events, net
from phasetrio.testing import StuckError, choose, explore, open_network, replay
from phasetrio.trace import record
from phasetrio.trace._comparison import write_comparison

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
MARKUP = "</script><!--<script><img src=x onerror=document.title=1> $data &amp; \u2028"


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace, and fails the test if the page has an error or asks for anything."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
    page.set_default_timeout(20_000)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "trace.html"

    def show(trace, fragment="", **options):
        if isinstance(trace, Path):
            trace.rename(path)
        elif "schedule" in options:
            write_comparison(path, failing=trace, **options)
        else:
            trace.write_html(path, **options)
        page.goto("about:blank")
        page.goto(path.as_uri() + fragment)
        return page

    yield show
    page.close()
    assert (errors, set(requests)) == ([], {path.as_uri()})


def traced(main, **options):
    with record(**options) as trace:
        pt.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace


def sample():
    def timer():
        print("timer")
        never.cancel()

    def immediate():
        print("immediate", file=sys.stderr)

    never = pt.set_timeout(int, 5)
    pt.set_timeout(timer)
    pt.set_immediate(immediate)
    pt.next_tick(print, "tick")
    print("main")


def queues(page):
    rows = "rows => rows.map(row => [...row.children].map(child => child.textContent))"
    return {name: chips for name, *chips in page.locator(".queue").evaluate_all(rows) if chips}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return page.text_content("#current")


def test_stepping_moves_the_token_the_queues_the_source_and_the_output(show):
    page = show(traced(sample))
    assert page.text_content(".phase.active") == "main"
    assert page.text_content("#output") == "main\n"
    assert queues(page) == {
        "ticks": ["print"],
        "timers": ["timer 1 ms", "int 5 s"],
        "check": ["immediate"],
    }
    page.click("#step")
    page.click("#step")
    assert page.text_content("#current") == "#2 timeout timer"
    assert page.text_content(".phase.active") == "timers"
    assert page.text_content("#source .marked").strip() == "pt.set_timeout(timer)"
    assert page.text_content("#output") == "main\ntick\ntimer\n"
    assert "ticks are drained" in page.text_content("#why")
    page.click("#step")
    assert queues(page) == {"check": ["immediate"]}
    page.click("#last")
    assert page.text_content("#output .error") == "immediate\n"
    page.click("#first")
    page.click("#step")
    page.click("#back")
    assert page.text_content("#output") == "main\n"


def test_the_keyboard(show):
    page = show(traced(sample))
    assert press(page, "ArrowLeft", "ArrowRight") == "#1 tick print"
    assert press(page, "PageDown") == "#2 timeout timer"
    assert press(page, "End") == "The end"
    assert press(page, "ArrowLeft") == "#4 immediate immediate"
    assert press(page, "PageUp") == "#2 timeout timer"
    assert press(page, "+", "-", "0", "c") == "#0 main script"


def test_play_runs_to_the_end_and_space_pauses_it(show):
    page = show(traced(sample))
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.click("#play")
    page.clock.run_for(1100)
    assert press(page, "Space") == "#2 timeout timer"
    page.clock.run_for(5000)
    assert press(page, "Space") == "#2 timeout timer"
    page.clock.run_for(5000)
    assert (page.text_content("#current"), page.text_content("#play")) == ("The end", "Play")


def test_clicks_jump_to_events(show):
    page = show(traced(sample))
    page.click("[data-queue=timers] .chip")
    assert page.text_content("#current") == "#2 timeout timer"
    width = page.locator("#timeline").bounding_box()["width"]
    page.click("#timeline", position={"x": width - 5, "y": 32})
    assert page.text_content("#current") == "#4 immediate immediate"


def test_names_output_and_source_stay_text(show):
    async def task():
        print(MARKUP)

    def main():
        pt.spawn(task, name=MARKUP)  # </script><b>bold</b>

    page = show(traced(main), title=MARKUP)
    assert queues(page) == {"microtasks": [MARKUP]}
    assert press(page, "ArrowRight") == f"#1 task {MARKUP}"
    assert page.text_content("#output") == f"{MARKUP}\n"
    assert page.text_content("h1") == MARKUP
    assert page.text_content("#source .marked").endswith("# </script><b>bold</b>")
    assert page.locator("img, #source b").count() == 0


def test_an_empty_trace(show):
    with record() as trace:
        print("no loop")
    page = show(trace)
    assert press(page, "Space", "End", "PageUp", "c", "+") == "No events were recorded"
    assert page.text_content("#output") == "no loop\n"


def test_work_that_outlives_the_recording_stays_in_its_queue(show):
    def main():
        with record() as trace:
            pt.set_timeout(int, float("inf")).unref()
        return trace

    page = show(pt.run(main))
    assert queues(page) == {"timers": ["int"]}


def test_output_is_bounded_and_optional(show):
    def main():
        print("x" * 1_000_000, "the end")

    assert not traced(main, output=False)._output.writes
    trace = traced(main, limit=1)
    assert sum(len(write.text) for write in trace._output.writes) < 200_000
    text = show(trace).text_content("#output")
    assert text.startswith("(earlier output is not shown)")
    assert text.endswith("the end\n")


def test_a_full_trace_makes_no_more_elements_than_a_small_one(show):
    def main():
        for number in range(100_009):
            pt.set_immediate(print, number)

    page = show(traced(main))
    assert "The 10 oldest events were dropped" in page.text_content("#notice")
    assert queues(page) == {"check": ["print"] * 4 + ["+99,995"]}
    assert press(page, "End", "ArrowLeft") == "#100009 immediate print"
    assert page.text_content("#output").endswith("100007\n100008\n")
    assert page.locator("*").count() < 1000
    press(page, "/")
    page.keyboard.type("77777")
    assert press(page, "Enter") == "#77778 immediate print"


def rows(page):
    return page.locator(".row .name").all_text_contents()


def troubled():
    def parse():
        print("\x1b[1;31mparsing\x1b[0m \x1b]0;title\x07the header")
        int(MARKUP)

    async def crunch():
        await trio.sleep(1)
        sum(range(500_000))
        trio.lowlevel.current_clock().jump(3)

    async def main():
        async with pt.open_loop(on_error=id), trio.open_nursery() as nursery:
            pt.set_immediate(parse)
            pt.set_timeout(pt.Promise.reject, 2, KeyError("lost"))
            pt.set_timeout(pt.set_timeout(str, 60).cancel, 5)
            nursery.start_soon(crunch, name="crunch")
            await trio.sleep(10)
        raise OSError("the crash")

    with pytest.raises(OSError, match="the crash"), record(tasks=True) as trace:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace


def test_errors_are_listed_with_their_tracebacks(show):
    page = show(troubled())
    assert page.text_content("#crash") == "Ended with OSError: the crash"
    assert 'raise OSError("the crash")' in page.text_content(".traceback")
    assert press(page, "e").endswith("immediate parse")
    assert rows(page) == ["immediate parse", "timeout Promise.reject", "step main"]
    assert "int(MARKUP)" in page.text_content(".traceback")
    assert page.text_content("#output") == "parsing the header\n"
    press(page, "ArrowDown")
    assert page.text_content(".failure") == "Followed by an unhandled rejection: KeyError: 'lost'"
    page.click("#crash")
    assert "troubled" in page.text_content(".traceback")
    assert page.locator("img").count() == 0


def test_search_and_sort(show):
    trace = troubled()
    page = show(trace)
    for query, found in {
        "CRUNCH step": ["step crunch"] * 2,
        "the header": ["immediate parse"],
        "keyerror": ["timeout Promise.reject"],
        "other_file.py": [],
    }.items():
        page.fill("#search", query)
        assert rows(page) == found
    page.fill("#search", "page.py immediate")
    assert press(page, "Enter").endswith("immediate parse")
    press(page, "/", "Escape", "s")
    slowest = max(trace.events, key=lambda event: event.duration)
    assert page.text_content("#current").startswith(f"#{slowest.index} ")
    assert press(page, "l").endswith("timeout Promise.reject")
    assert "2 s late" in page.text_content("#facts")
    page.fill("#search", "crunch")
    press(page, "Enter")
    page.click("#facts button")
    assert rows(page) == ["step crunch"] * 2


def test_any_two_events_have_a_why(show):
    trace = traced(sample)
    page = show(trace, "#4")
    page.fill("#other", "timer")
    press(page, "Enter")
    assert page.text_content("#why") == trace.why(2, 4)
    page.click(".row >> nth=1", modifiers=["Shift"])
    assert page.text_content("#why") == trace.why(1, 4)
    press(page, "p", "Home", "p", "End", "ArrowLeft")
    assert (page.text_content("#why"), page.text_content("#verdict")) == (trace.why(0, 4), "Rule")
    page.wait_for_url("**#4,0")
    page.fill("#other", "nothing of the sort")
    press(page, "Enter")
    assert page.locator("#other:invalid").count() == 1
    assert show(trace, "#2,4").text_content("#why") == trace.why(2, 4)


def test_causes_are_links_and_back_returns(show):
    page = show(traced(sample), "#3")
    assert page.locator("#facts a").all_text_contents() == ["#0 script", "#2 timer"]
    page.click("text=cleared by >> a")
    sync_api.expect(page.locator("#current")).to_have_text("#2 timeout timer")
    page.go_back()
    sync_api.expect(page.locator("#current")).to_have_text("#3 timeout int")


def sockets():
    async def main():
        server = net.create_server(lambda socket: socket.resume().end(b"hi")).listen(0)
        await events.once(server, "listening")
        await pt.run_in_thread(int)
        await trio.to_thread.run_sync(int)
        clients = [net.connect(server.address()[1]).resume() for _ in range(2)]
        await pt.Promise.all([events.once(client, "close") for client in clients])
        server.close()

    with record(tasks=True) as trace:
        pt.run(main)
        pt.run(sample)
    return trace


def test_the_page_and_python_give_the_same_why(show):
    traces = [sockets(), troubled(), jobs_from_tasks(tasks=False), jobs_from_tasks(tasks=True)]
    for seed in range(size(40, stress=2000) // 2):
        program = random_program(seed, tasks=seed % 4 != 0)
        options = {"tasks": seed % 4 > 1, "limit": 12 if seed % 5 == 0 else 60}
        traces.append(Run(program, random.Random(seed), startup=seed % 3 / 2000, **options).trace)
    traces += sample_traces(size(6, stress=300))
    every_why = "(pairs) => pairs.map((pair) => explain(...pair.map((n) => view.recording.at(n))))"
    verdicts = set()
    for trace in traces:
        pairs = list(itertools.combinations([event.index for event in trace.events], 2))
        answers = show(trace).evaluate(every_why, pairs)
        assert [each["sentence"] for each in answers] == [trace.why(*pair) for pair in pairs]
        verdicts |= {each["verdict"] for each in answers}
    assert verdicts == {"rule", "clock", "race", "doubt", "cleared"}


def test_the_queues_have_a_listening_server_and_a_refreshed_timer_in_its_place(show):
    def main():
        server = net.create_server().listen(0)
        first = pt.set_timeout(int, 10)
        pt.set_timeout(str, 12)
        pt.set_timeout(float, 1)
        pt.set_timeout(first.refresh, 5)
        pt.set_timeout(server.close, 11)

    trace = traced(main)
    [before] = (event.index for event in trace.events if event.name == "float")
    page = show(trace, f"#{before}")
    assert queues(page)["timers"][1:] == ["int 10 s", "Server.close 11 s", "str 12 s"]
    [server] = queues(page)["poll"]
    assert server.startswith("<Server on 127.0.0.1:")
    press(page, "ArrowRight")
    assert queues(page)["timers"] == ["Server.close 11 s", "str 12 s", "int 10 s"]
    press(page, "ArrowRight")
    assert "poll" not in queues(page)


def test_output_that_no_event_made_is_credited_to_none(show):
    async def main():
        pt.set_timeout(int, 2)
        await trio.sleep(1)
        print("from a task")

    page = show(traced(main), "#1")
    assert page.text_content("#output") == "from a task\n"
    assert page.locator("#output .marked").count() == 0


def test_the_timeline_names_what_is_under_the_pointer(show):
    ballast = [[] for _ in range(300_000)]
    page = show(traced(lambda: pt.set_immediate(gc.collect)))
    del ballast
    middle = page.evaluate("xOf(view.recording.at(1).start + view.recording.at(1).duration / 2)")
    page.hover("#timeline", position={"x": middle, "y": 32})
    assert page.text_content("#tooltip b") == "Garbage collection"
    page.click("#timeline", position={"x": middle, "y": 19})
    assert (
        page.text_content("#tooltip b") == page.text_content("#current") == "#1 immediate collect"
    )
    assert "in garbage collection" in page.text_content("#facts")


def two_orders(first, second):
    async def main():
        for name, delay in ("deposit", first), ("withdraw", second):
            pt.spawn(account, name, delay, name=name)

    async def account(name, delay):
        await trio.sleep(delay)
        done.append(name)
        assert done[0] == "deposit"

    done = []
    with record(tasks=True) as trace, contextlib.suppress(ExceptionGroup):
        pt.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace


def test_a_race_opens_where_the_runs_part(show):
    failing, passing = two_orders(2, 1), two_orders(1, 2)
    page = show(failing, passing=passing, explanation=MARKUP, schedule="pt2:x")
    assert page.text_content("#current") == "#3 step withdraw"
    assert page.locator(".parting .name").all_text_contents() == [
        "step withdraw task 3",
        "step deposit task 2",
    ]
    assert page.text_content("#why") == failing.why(3, 4)
    assert (page.text_content("#explanation"), page.text_content("#schedule")) == (MARKUP, "pt2:x")
    assert press(page, "o") == "#3 step deposit"
    page.wait_for_url("**#passing-3")
    page.click("#parting")
    assert page.text_content("#current") == "#3 step withdraw"


def test_a_failure_with_nothing_to_differ_from_opens_at_its_error(show):
    failing = two_orders(2, 1)
    for passing, lists in (None, 1), (two_orders(2, 1), 2):
        page = show(failing, passing=passing, explanation="", schedule="")
        assert page.text_content("#current") == "#3 step withdraw"
        assert page.locator(".list").count() == lists


@pytest.mark.parametrize("size", [(1280, 720), (360, 740)])
def test_nothing_sticks_out_or_is_squeezed(show, size):
    trace = troubled()
    for options in {}, {"passing": sockets(), "explanation": MARKUP * 9, "schedule": "x" * 300}:
        page = show(trace, **options)
        page.set_viewport_size(dict(zip(["width", "height"], size, strict=True)))
        press(page, "e")
        width, height = page.evaluate(
            "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
        )
        assert width == size[0]
        assert height == size[1] or width < 980
        for box in (each.bounding_box() for each in page.locator("main section:visible").all()):
            assert box["width"] > 230
            assert box["height"] > 40


COMMAND = [sys.executable, "-m", "phasetrio", "trace", "--html", "app.html"]


def test_a_hypercorn_app(show, tmp_path):
    pytest.importorskip("hypercorn")
    script = Path(__file__).with_name("shop.py")
    subprocess.run([*COMMAND, script], cwd=tmp_path, check=True, capture_output=True, timeout=100)
    page = show(tmp_path / "app.html")
    assert press(page, "e").endswith("immediate audit")
    assert page.text_content("#output").endswith("failed: KeyError('/coffee')\n")
    press(page, "c")
    assert "await trio.sleep(0.002)" in page.locator("#source .marked").last.text_content()
    page.fill("#search", "_handle shop.py")
    page.click("text=Slowest")
    assert page.text_content("#current").endswith("_handle")
    assert page.evaluate("view.event.duration") >= 200_000


def test_the_chat_server(show, tmp_path):
    script = Path(__file__).parents[2] / "examples" / "chat_server.py"
    command = [*COMMAND, script, "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        port = int(server.stdout.readline().rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
            client.sendall(b"hello\n")
            client.shutdown(socket.SHUT_WR)
            while client.recv(1024):
                pass
        server.terminate()
    page = show(tmp_path / "app.html")
    page.fill("#search", "on_data")
    assert press(page, "Enter").endswith("io on_data")
    assert "'data' of <Socket" in page.text_content("#facts")
    assert f"<Server on 127.0.0.1:{port}>" in queues(page)["poll"]


def test_virtual_time_is_shown_and_labelled(show):
    page = show(traced(lambda: pt.set_timeout(int, 3600.25)), "#1")
    assert page.text_content("#summary") == "2 events in 3600.25 s of virtual time"
    assert page.text_content("#facts li") == "at 3600.25 s of virtual time"
    assert page.locator(".measure").all_text_contents() == ["at 0 s", "at 3600.25 s"]
    with record() as trace:
        pt.run(pt.set_immediate, int)
    assert "virtual" not in show(trace).text_content("main")


def sleepers():
    async def sleeper():
        for _ in range(2):
            await trio.sleep(1)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sleeper, name="sleeper")

    with record(tasks=True) as trace:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace


def test_causes_go_on_through_a_sleep_and_back_returns(show):
    trace = sleepers()
    assert trace.events[3].cause is None
    page = show(trace, "#3")
    assert "its task was started by #0 main" in page.text_content("#facts")
    assert [press(page, "c")[:2] for _ in range(3)] == ["#2", "#1", "#0"]
    for index in 1, 2, 3:
        page.go_back()
        sync_api.expect(page.locator("#current")).to_have_text(f"#{index} step sleeper")


def test_a_clears_the_filter(show):
    trace = sleepers()
    page = show(trace, "#3")
    page.click("#facts button")
    assert len(rows(page)) == 3
    press(page, "a")
    assert len(rows(page)) == len(trace.events)


def test_why_prefers_an_exact_name_or_number(show):
    def save(): ...
    def autosave(): ...

    def main():
        print("save #3")
        for callback in autosave, save, int, str:
            pt.set_immediate(callback)

    page = show(traced(main), "#4")
    for typed, pinned in ("save", "#2"), ("3", "#3"), ("auto", "#1"):
        page.fill("#other", typed)
        press(page, "Enter")
        assert page.input_value("#other") == pinned


def test_a_callback_that_cleared_a_timer(show):
    page = show(traced(sample), "#2")
    assert queues(page) == {"check": ["immediate"]}
    for _ in "the callback", "the clearing":
        assert page.locator("#source .marked").last.text_content().strip() == "never.cancel()"
        press(page, "ArrowRight")


def test_the_first_event_says_that_earlier_ones_were_dropped(show):
    assert show(traced(sample, limit=3)).text_content("#why") == "Earlier events were dropped."
    assert show(traced(sample)).text_content("#why") == "Nothing ran before this."


@pytest.mark.parametrize("width", [1280, 360])
def test_long_and_odd_text_stays_readable(show, width):
    async def task():
        print("\N{GRINNING FACE}" * 15_000, end="!")

    async def crash():
        raise ValueError("m" * 100_000 + "\nline" * 1000)

    def main():
        for name in "job #0", "n" * 1000, "\N{GRINNING FACE}" * 1000 + "!":
            pt.spawn(task, name=name)
        pt.spawn(crash)

    with pytest.raises(ExceptionGroup), record() as trace:
        pt.run(main)
    page = show(trace, "#2", title="t" * 1000)
    page.set_viewport_size({"width": width, "height": 720})
    assert page.locator("#why a").all_text_contents() == ["#1", "#2"]
    for _ in range(3):
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("document.querySelector('main').textContent.isWellFormed()")
        assert page.locator("header").bounding_box()["height"] < 130
        assert page.locator("#failure").bounding_box()["height"] < 400
        assert page.locator("#current").bounding_box()["height"] < 200
        assert all(chip.bounding_box()["height"] < 30 for chip in page.locator(".chip").all())
        press(page, "ArrowRight")


def failure_page(show, tmp_path, main, **options):
    [failure] = explore(main, max_failures=1, **options).failures
    failure.write_html(tmp_path / "failure.html")
    return failure, show(tmp_path / "failure.html")


def test_a_failures_page_leads_with_the_error_and_links_each_detail(show, tmp_path):
    async def main():
        pool = ["db"]

        async def reader():
            await trio.sleep(3600)
            if choose([False, True], label=MARKUP):
                assert pool, "it is closed"

        async def close():
            await trio.sleep(3600)
            pool.clear()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(reader, name="reader")
            nursery.start_soon(close, name="close")

    failure, page = failure_page(show, tmp_path, main)
    shown = [re.sub(r"  #\d+$", "", row) for row in page.locator(".detail").all_text_contents()]
    assert shown == list(filter(None, failure.details.splitlines()))
    assert page.text_content("#current") == "#3 step close"
    assert page.text_content("#source .marked").strip() == "pool.clear()"
    links = {"AssertionError": "reader", "1. at": "close", "2. at": "reader", "then:": "reader"}
    for text, name in links.items():
        press(page, "o")  # A link leads to the failing run, whichever is shown.
        page.click(f".detail a:has-text('{text}')")
        assert page.text_content("#current").endswith(f"step {name}")
        assert "at 3600 s of virtual time" in page.text_content("#facts")
        assert f"{page.text_content('#facts button')} `{name}`" in failure.details
    assert page.locator("img").count() == 0


def test_a_failures_page_tells_what_the_network_did_and_steps_show_their_host(show, tmp_path):
    name = "<b>db</b>"

    async def greet(stream):
        await stream.send_all(MARKUP.encode())

    async def main():
        async with open_network((1, 5), split=False) as network:
            db = network.host(name)
            await db.start(trio.serve_tcp, greet, 80)
            await (await trio.open_tcp_stream(db.address, 80)).receive_some()
            db.crash()
            assert trio.current_time() < 6

    failure, page = failure_page(show, tmp_path, main)
    shown = [re.sub(r"  #\d+$", "", row) for row in page.locator(".detail").all_text_contents()]
    assert shown == list(filter(None, failure.details.splitlines()))
    for text, step in {"delayed, arrived": f"greet on {name}", "crashed": "main on main"}.items():
        page.click(f".detail a:has-text('{text}')")
        assert page.text_content("#current").endswith(step)
    assert {name, "main"} <= set(page.locator(".row .tag").all_text_contents())


def test_a_deadlocks_page_leads_with_the_waiting_lines(show, tmp_path):
    async def main():
        async with trio.open_nursery() as nursery:
            for name in "one", "other":
                nursery.start_soon(wait, name=name)

    async def wait():
        await trio.Event().wait()

    _, explored = failure_page(show, tmp_path, main, patience=0.1)
    assert_leads_with_deadlock(explored)
    with pytest.raises(StuckError), record(tasks=True) as trace:
        replay(main, "pt1", patience=0.1)  # The browser's threads might yet wake it.
    assert_leads_with_deadlock(show(trace))


def assert_leads_with_deadlock(page):
    assert page.inner_text("#error").startswith("StuckError: Deadlock: ")
    steps = set()
    for link in page.locator("#error a:has-text('- wait, at')").all():
        link.click()
        steps.add(page.text_content("#current").split()[-1])
    assert steps == {"one", "other"}
    press(page, "e")
    assert "No event raised" not in page.text_content("#lists")
