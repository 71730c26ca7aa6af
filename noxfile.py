"""Every check of the project. ``nox -l`` lists them; plain ``nox`` runs the quick ones."""

import os
import shutil
import tempfile
import time

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
PYTHONS = nox.project.python_versions(PROJECT)
WINDOWS_PYTHON = "3.12"
BIOME = "@biomejs/biome@2.6.11"

nox.options.sessions = ["lint", "types", "docs", "tests", "oldest"]


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


@nox.session(python=PYTHONS)
def tests(session: nox.Session) -> None:
    """Run the tests on the installed package."""
    session.install(".[dev]")
    session.run("pytest", *session.posargs)


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """Run the tests with the oldest trio, attrs and outcome that we declare."""
    pins = [need.replace(">=", "==") for need in PROJECT["project"]["dependencies"]]
    session.install(".[dev]", *pins)
    session.run("pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all Python, and Biome on the trace page. Needs npm."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("npx", "--yes", BIOME, "ci", "--error-on-warnings", external=True)


@nox.session
def types(session: nox.Session) -> None:
    """Run strict mypy on the source for each system, then mypy and pyright on tests/typing."""
    session.install(".[test]", *group("types"))
    for platform in ("linux", "darwin", "win32"):
        session.run("mypy", "--platform", platform)
    session.run("mypy", "tests/typing")
    session.run("pyright")


@nox.session
def coverage(session: nox.Session) -> None:
    """Run the tests, and list the lines and branches that they never reach."""
    session.install("-e", ".[dev]", *group("coverage"), *group("asyncio"), *group("browser"))
    session.run("coverage", "erase")
    session.run("coverage", "run", "-m", "pytest", *session.posargs)
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the docs into docs/_build, with warnings fatal."""
    session.install(".[test]", *group("docs"))
    session.run("sphinx-build", "-W", "-E", "-q", "docs", "docs/_build")


@nox.session
def oracle(session: nox.Session) -> None:
    """Record 600 fresh programs from real Node, and compare. Needs Linux, cc and node."""
    session.install(".")
    session.chdir("tests")
    seed = f"{int(time.time())}s"
    session.run("python", "-m", "oracle.live", "--seed", seed, "--count", "100", *session.posargs)


@nox.session
def stress(session: nox.Session) -> None:
    """Run the random tests at full length. It takes about an hour."""
    session.install(".[dev]")
    session.run("pytest", "--stress", "--timeout=0", *session.posargs)


@nox.session
def published(session: nox.Session) -> None:
    """Explore the tests of anyio, httpcore and trio, and run trio's on our `open_nursery`."""
    releases = ["anyio==4.16.0", "httpcore==1.0.9", "trio==0.35.0"]
    session.install(".[test]", *releases, *group("published"))
    folder = session.create_tmp()
    as_source = ["--no-deps", "--no-binary", "anyio,httpcore,trio"]
    session.run("python", "-m", "pip", "download", "-q", "-d", folder, *as_source, *releases)
    session.run("python", "tests/published_suites.py", folder, *session.posargs)


@nox.session
def windows(session: nox.Session) -> None:
    """Run the tests with Windows Python under Wine. It takes about 25 minutes.

    It needs micromamba, and installs Wine with apt-get if that is missing.
    """
    if not shutil.which("wine"):
        session.run("apt-get", "update", "-qq", external=True)
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends"]
        session.run(*install, "wine", "wine64", external=True)
    python = session.cache_dir.resolve() / "windows-python"
    if not python.exists():
        session.run(
            *("micromamba", "create", "-q", "-y", "-p", python, "--platform", "win-64"),
            *("--override-channels", "-c", "conda-forge", f"python={WINDOWS_PYTHON}", "nodejs=22"),
            external=True,
        )
    packages = python / "Lib" / "site-packages"
    session.run(
        *("python", "-m", "pip", "install", "-q", "--upgrade", "--target", packages),
        *("--platform", "win_amd64", "--python-version", WINDOWS_PYTHON, "--only-binary=:all:"),
        # Pip chooses dependencies for the system that it runs on, so it would miss these two.
        *(".[dev]", *group("asyncio"), "cffi", "colorama"),
        "cryptography<43",  # Later ones need a DLL that Wine 8 lacks.
    )
    shutil.copy("tests/wine/sitecustomize.py", packages)
    shutil.copy("tests/wine/pytest.bat", python)  # Pip on Linux cannot make `pytest.exe`.
    session.env.update(
        WINEPATH=f"Z:{python};Z:{python}/Library/bin",
        # Wine would offer to download the first two. The third makes every `stat` slow.
        WINEDLLOVERRIDES="mscoree,mshtml,mountmgr.sys=",
        WINEDEBUG="-all",
    )
    # Python cannot start under Wine with a Unix file for its input or output, so give it a pipe.
    wine = ["bash", "-o", "pipefail", "-c", 'wine "$@" </dev/null 2>&1 | cat', "wine"]
    # Each system call is a message to Wine's server, which is several times faster on one core.
    wine = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *wine]
    pytest = [python / "python.exe", "-m", "pytest", "-rfEs"]
    # Wine's folder has a link to `/`, which tools that walk the project would follow.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as prefix:
        session.env["WINEPREFIX"] = prefix
        session.run(*wine, "winecfg", "-v", "win10", external=True)
        session.run(*wine, *pytest, *session.posargs, external=True)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure phasetrio beside uvloop, asyncio, plain trio and, if it is present, Node."""
    session.install(".", *group("bench"))
    session.run("python", "benchmarks/run.py", *session.posargs)
    if not session.posargs:
        session.run("python", "benchmarks/explorer.py")
        session.run("python", "benchmarks/network.py")


@nox.session
def scale(session: nox.Session) -> None:
    """Measure the cost per item, and memory, at a million timers and the like."""
    session.install(".")
    session.run("python", "benchmarks/scale.py", *session.posargs)
