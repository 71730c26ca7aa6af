import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from systems import WINDOWS, SignalledPython

COMMAND = [sys.executable, "-m", "phasetrio", "trace"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
SIMPLE = "pt.run(pt.set_immediate, print, 'hello')\n"


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(source, name="script.py"):
    Path(name).write_text(f"import os, sys\nimport phasetrio as pt\n{textwrap.dedent(source)}")


def run(*args, command=COMMAND, **options):
    return subprocess.run([*command, *args], timeout=60, **PIPES, **options)


def slices(path="t.json"):
    entries = json.loads(Path(path).read_text())["traceEvents"]
    return [entry["name"] for entry in entries if entry["ph"] == "X"]


def test_the_table_follows_the_scripts_output():
    result = run(str(Path(__file__).parents[2] / "examples" / "traced.py"))
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("the main script is done\n")
    assert result.stdout.endswith("cleared by #10\n")


def test_the_script_sees_what_python_would_show_it():
    Path("app").mkdir()
    write(
        """
        import atexit, pickle
        class Mine: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
        print(__name__, __file__, __spec__, __package__, sys.argv, sys.path[0])
        print(sys.stdout is sys.__stdout__, Mine.__module__)
        print(sorted(set(dir()) - {"__annotations__"}))
        """,
        "app/script.py",
    )
    args = ["-h", "--limit", "3", "--html", "theirs", "--", "x"]
    plain = run("app/script.py", *args, command=[sys.executable])
    ours = run("--html", "t.html", "app/script.py", *args[:3], "--chrome=t.json", "--", *args[3:])
    assert ours.stdout == plain.stdout != ""
    assert sorted(os.listdir()) == ["app", "t.html", "t.json"]


@pytest.mark.parametrize(
    "ending",
    ["sys.exit(3)", "sys.exit('a message')", "1 / 0", "pt.run(pt.next_tick, sys.exit, 4)"],
)
def test_the_script_ends_as_it_would_and_the_trace_is_written(ending):
    write(f"{SIMPLE}os.mkdir(str(os.getpid())); os.chdir(str(os.getpid()))\n{ending}")
    plain = run("script.py", command=[sys.executable])
    ours = run("script.py", "--chrome", "t.json")
    assert ours.returncode == plain.returncode != 0
    assert ours.stderr.partition("\n")[2] == plain.stderr
    assert slices()[:2] == ["script", "print"]


def test_a_syntax_error_is_shown_as_python_shows_it():
    write("def broken(:")
    plain, ours = run("script.py", command=[sys.executable]), run("script.py")
    assert (ours.returncode, ours.stderr) == (1, plain.stderr)


def test_ctrl_c_still_writes_the_trace(tmp_path):
    write(
        """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def ready():
            pt.set_interval(int, 3600)
            print("ready", flush=True)
        pt.run(pt.set_immediate, ready)
        """
    )
    command = [*COMMAND[1:], "script.py", "--chrome", "t.json"]
    with SignalledPython(command, tmp_path, **PIPES) as process:
        assert process.stdout.readline() == "ready\n"
        process.send(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == (
        0xC000013A if WINDOWS else -signal.SIGINT
    )  # As Python ends on it.
    assert "KeyboardInterrupt" in stderr.splitlines()  # Notes follow, if it struck in `ready`.
    assert slices() == ["script", "ready"]


def test_threads_are_recorded_and_waited_for():
    write(
        """
        import concurrent.futures, threading
        pool = concurrent.futures.ThreadPoolExecutor()
        pool.submit(pt.run, pt.next_tick, int).result()
        threading.Timer(0.05, pt.run, [pt.next_tick, str]).start()
        """
    )
    assert run("script.py", "--chrome", "t.json").returncode == 0
    assert slices() == ["script", "int", "script", "str"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "missing.py: No such file or directory"),
        (["script.py", "--html", "nowhere/t.html"], "t.html: No such file or directory"),
        (
            ["script.py", "--html", "new.html", "--chrome", "."],
            "Permission denied" if WINDOWS else "Is a directory",
        ),
        (["script.py", "--html", "script.py"], "would overwrite the script"),
        (["script.py", "--html", "t", "--chrome", "./t"], "name the same file"),
        (["script.py", "--html"], "expected one argument"),
        (["--limit", "0", "script.py"], "limit must be at least 1"),
        ([], "required: SCRIPT"),
        (["-m", "missing"], "No module named 'missing'"),
        (["-m", "missing.inner"], "No module named 'missing'"),
        (["-m", "email"], "No module named 'email.__main__'"),
        (["-m", "sys"], "has no Python code to run"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(args, message):
    write(SIMPLE)
    result = run(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert os.listdir() == ["script.py"]


def test_one_file_that_fails_does_not_cost_the_other():
    Path("gone").mkdir()
    write(f"{SIMPLE}os.rmdir('gone')")
    result = run("--limit=1", "script.py", "--html", "gone/t.html", "--chrome", "t.json")
    assert result.returncode == 1
    assert "cannot write" in result.stderr
    assert "dropped" in result.stderr
    assert slices() == ["print"]


def test_a_reader_that_leaves_early_is_no_error():
    write("pt.run(lambda: [pt.next_tick(int) for _ in range(5000)])")
    with subprocess.Popen([*COMMAND, "script.py"], **PIPES) as process:
        assert process.stdout.readline().startswith("iter")
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 0


def test_names_survive_a_narrow_encoding():
    write("async def task(): pass\npt.run(lambda: pt.spawn(task, name='caf\\xe9'))")
    assert (
        r"task caf\xe9" in run("script.py", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    )


def test_a_script_may_rewrap_its_output():
    write("import io\nsys.stdout = io.TextIOWrapper(sys.stdout.detach(), 'utf-8')\n" + SIMPLE)
    result = run("script.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert "immediate print" in result.stdout


@pytest.mark.posix("it writes to /dev/full")
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_neither_the_table_nor_the_status():
    write("pt.run(pt.set_immediate, int)\nsys.exit(3)")
    with open("/dev/full", "w") as full:
        result = subprocess.run([*COMMAND, "script.py"], **PIPES | {"stdout": full}, timeout=60)
    assert result.returncode == 3
    assert "immediate int" in result.stderr


@pytest.mark.parametrize("module", ["app.tool", "app"])
def test_a_module_sees_what_python_would_show_it(module):
    Path("app").mkdir()
    source = "print(__name__, __file__, __spec__.name, __package__, sys.argv, sys.path[0])\n"
    write("print(sys.argv)", "app/__init__.py")
    for name in "app/tool.py", "app/__main__.py":
        write(source + SIMPLE, name)
    plain = run("-m", module, "-m", "--no-tasks", "--", command=[sys.executable])
    ours = run("-m", module, "-m", "--chrome", "t.json", "--", "--no-tasks", "--")
    assert ours.stdout == plain.stdout != ""
    assert slices() == ["script", "print"]


def test_a_program_with_no_loop_is_traced_unless_tasks_are_left_out():
    write("from trio import run, sleep\nasync def main(): await sleep(0)\nrun(main)")
    assert run("script.py").stdout.count("step __main__.main") == 2
    assert run("--no-tasks", "script.py").stdout == "No events were recorded.\n"


@pytest.mark.parametrize("wait", ["pt.set_interval(int, 3600)", "time.sleep(3600)"])
@pytest.mark.posix("on Windows, ending a process runs none of its code")
def test_sigterm_writes_the_trace_and_then_kills(wait):
    write(
        f"""
        import time
        def ready():
            print("ready", flush=True)
            {wait}
        try:
            pt.run(pt.set_immediate, ready)
        finally:
            print("cleaned up")
        """
    )
    command = [*COMMAND, "script.py", "--chrome", "t.json", "--html", "t.html"]
    with subprocess.Popen(command, **PIPES) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        stdout, _ = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (-signal.SIGTERM, "")
    assert slices() == ["script", "ready"]
    assert "Terminated: SIGTERM" in Path("t.html").read_text()


def test_a_script_may_handle_sigterm_itself():
    write(
        f"""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
        {SIMPLE}
        signal.raise_signal(signal.SIGTERM)
        """
    )
    assert run("script.py", "--chrome", "t.json").returncode == 9
    assert slices() == ["script", "print"]


def test_without_steps_the_json_is_laid_out_as_the_release_wrote_it():
    def layout(path):
        document = json.loads(Path(path).read_text())
        for entry in document["traceEvents"]:
            entry |= {key: 0 for key in ("ts", "dur") if key in entry}
            args = entry.get("args", {})
            args |= {key: 0 for key in ("late_ms", "scheduled_at") if key in args}
            args.pop("gc_ms", None)
        return document

    write(
        """
        import trio.testing
        def main():
            pt.set_immediate(pt.next_tick, int)
            pt.set_timeout(pt.set_timeout(str, 5).cancel, 1)
        pt.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
        """
    )
    assert run("--no-tasks", "script.py", "--chrome", "t.json").returncode == 0
    assert layout("t.json") == layout(Path(__file__).with_name("chrome_version_1.json"))
