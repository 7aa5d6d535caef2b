from murphy.common import console


def test_a_log_file_gets_whole_lines_and_no_bar_for_a_short_job(capsys, monkeypatch):
    with console.use_console(), console.progress("short", 2) as advance:
        advance()
        console.say("a message")
    assert capsys.readouterr().err == "a message\n"

    monkeypatch.setattr(console, "_LOG_SECONDS", 0)
    with console.use_console(), console.progress("long", 2) as advance:
        advance()
        console.say("a message")
    *_, bar, message = capsys.readouterr().err.split("\n")[:-1]
    assert (bar.startswith("long:  50%"), message) == (True, "a message")
