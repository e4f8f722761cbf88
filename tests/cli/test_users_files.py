"""What a user keeps among a run's files outlasts every command."""

from pathlib import Path

from support import TINY, refusal, train, write

from runner.cli.main import run_command

RUN = (*TINY, "callbacks=[checkpoint]")
NAMES = (
    *("notes.md", ".draft.partial", "code/mine.py", "figures/mine.png", "requests/idea.json", "checkpoints/.notes"),
    *("checkpoints/.ipynb_checkpoints/look.ipynb", "checkpoints/policy-9.safetensors", "checkpoints/state-good.txt"),
)


def kept(folder):
    return [name for name in NAMES if (file := Path(folder, name)).is_file() and file.read_text() == name]


def test_resuming_scoring_sweeping_and_starting_again_keep_the_users_files():
    run = train(*RUN, "stop_after=32")
    for name in NAMES:
        write(run.dir / name, name)
    leftover = write(run.checkpoints / ".state-000002.safetensors.4242.partial", "cut off")
    for words in (RUN, (*RUN, "evaluator.episodes=3"), ("eval", str(run.dir)), ("-m", *RUN, "evaluator.episodes=3")):
        assert run_command(list(words)) == 0
        assert kept(run.dir) == list(NAMES), words
    assert run.state == "finished" and not leftover.exists()
    train(*RUN, "fresh=true")
    (earlier,) = (run.dir.parent / ".replaced").iterdir()
    assert kept(earlier) == list(NAMES)


def test_a_search_and_a_new_plugin_refuse_a_name_that_the_user_has_taken(capsys):
    files = [write(name, "[1, 2]") for name in ("runs/s/search.json", "mine/README.md")]
    assert "is not Runner's" in refusal(capsys, "tune", *RUN, "study=s", "updater.gamma=0.9,0.99")
    assert "exists already" in refusal(capsys, "new-plugin", "mine")
    assert [file.read_text() for file in files] == ["[1, 2]"] * 2
