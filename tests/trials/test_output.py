"""What trials print goes where the program's own text would, wherever they are started."""

import pytest

UNCLEAN = "threading.Thread(target=time.sleep, args=(999,), daemon=True).start()"


@pytest.mark.parametrize("first", ["", UNCLEAN], ids=["clean", "unclean"])
def test_redirections_handlers_and_children(place, first):
    stdout, stderr = place.run(
        f"import afresh, contextlib, io, logging, subprocess, sys, threading, time, this\n{first}",
        """
        logging.basicConfig(format="%(message)s", force=True)
        say = afresh.isolated(lambda text: print(text))
        say("<before>")
        with contextlib.redirect_stdout(io.StringIO()) as caught:
            print("<ours>")
            say("<caught>")
        with open("log", "w") as file, contextlib.redirect_stdout(file):
            say("<filed>")
        assert caught.getvalue() == "<ours>\\n<caught>\\n" and open("log").read() == "<filed>\\n"
        say("<after>")
        afresh.isolated(lambda: logging.warning("<logged>"))()
        assert afresh.isolated(lambda: subprocess.call(["true"], stdout=sys.stdout))() == 0
        """,
    )
    assert [line for line in stdout.splitlines() if line[:1] == "<"] == ["<before>", "<after>"]
    assert stdout.count("The Zen of Python") == 1
    assert "<logged>" in stderr.splitlines() and "Logging error" not in stderr
