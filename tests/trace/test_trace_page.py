"""The page, in a real Chromium."""

import shutil
import sys

import pytest
import trio.testing

import phasetrio as pt
from phasetrio.trace import record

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
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "trace.html"

    def show(trace, **options):
        trace.write_html(path, **options)
        page.goto(path.as_uri())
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
    name = MARKUP.replace("\u2028", r"\u2028")  # As in the table.
    assert queues(page) == {"microtasks": [name]}
    assert press(page, "ArrowRight") == f"#1 task {name}"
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
