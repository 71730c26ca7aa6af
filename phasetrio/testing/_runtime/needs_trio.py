"""An anyio test also runs on asyncio, where trio's own error would not say what to do."""

import trio


def check_in_trio(caller: str) -> None:
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError(
            f"{caller} works only inside a trio run. In an anyio suite, give the test "
            "@pytest.mark.phasetrio, which skips its asyncio run"
        )
