"""The example notebook in a real kernel, which is reached through files and not the network."""

import base64
import io
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager, KernelManager
from manual import CHECKOUT
from nbclient import NotebookClient
from PIL import Image
from support import fingerprint

import runner


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / ".jupyter"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    return nbformat.read(CHECKOUT / "examples/battery.ipynb", 4)


def code_cells(notebook):
    return [it for it in notebook.cells if it.cell_type == "code"]


def test_the_notebook_goes_from_a_class_to_a_curve_a_film_and_an_exported_policy(notebook):
    assert not any(it.outputs for it in code_cells(notebook)), "Store the notebook without outputs."
    NotebookClient(notebook, AsyncKernelManager(transport="ipc"), timeout=300).execute(cleanup_kc=True)
    _, training, curve, score, film, acting = (it.outputs for it in code_cells(notebook))

    assert [it.text for cell in code_cells(notebook) for it in cell.outputs if it.get("name") == "stderr"] == []
    # A line before the bar, and the one that says where MLflow has the run.
    assert [it.output_type for it in training] == ["stream", "display_data", "stream"]
    assert training[1].data["text/plain"].startswith("Finished: 3")
    assert "image/png" in curve[0].data
    # Knowing the prices makes 6.3, by dynamic programming. Doing nothing makes 0.
    assert 5 < float(score[0].data["text/plain"]) < 6.6
    assert Image.open(io.BytesIO(base64.b64decode(film[-1].data["image/gif"]))).n_frames == 25
    assert acting[-1].text.endswith("[1] [1]\n") and Path("battery.onnx").is_file()


@pytest.mark.slow
def test_an_interrupted_cell_saves_and_resumes_exactly_after_a_restart(notebook):
    manager = KernelManager(transport="ipc")
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def execute(code, interrupt=False):
        """The contents of the cell's messages by type. An interrupt comes once the progress bar has moved."""
        seen = {}

        def note(message):
            seen.setdefault(message["msg_type"], []).append(message["content"])
            if interrupt and message["msg_type"] == "update_display_data" and len(seen["update_display_data"]) == 1:
                manager.interrupt_kernel()

        client.wait_for_ready(120)
        client.execute_interactive(code, output_hook=note, timeout=300, stop_on_error=False)
        assert {it["name"] for it in seen.get("stream", ())} <= {"stdout"}, seen["stream"]
        return seen

    definition, train = code_cells(notebook)[0].source, "runner.train(env=Battery, steps=60_000, root={!r})".format
    try:
        execute(definition)
        stopped = execute(train("pieces"), interrupt=True)
        (run,) = runner.RunFolder.under("pieces")
        assert run.state == "stopped" and 0 < run.record["steps"] < 60_000
        assert stopped["error"][0]["traceback"] == ["KeyboardInterrupt: run the cell again to resume."]
        execute(train("pieces"), interrupt=True)
        manager.restart_kernel()
        execute(definition)
        assert len(execute(train("pieces"))["display_data"]) == 1
        execute(train("whole"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert [it["exact"] for it in run.record["resumes"]] == [True, True]
    assert fingerprint(run) == fingerprint(*runner.RunFolder.under("whole"))
