"""The notebook, run from an empty directory, and its install cell with a mock of pip."""

import importlib.util
import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from helpers import TINY
from nbclient import NotebookClient
from PIL import Image

NOTEBOOK_PATH = Path(__file__).parents[1] / "experiments/notebook.ipynb"
SMALL = TINY | {"train.epochs": 1, "data.train_limit": 64, "data.test_limit": 20}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Jupyter's own
def test_the_notebook_runs_and_shows_its_figures(tmp_path):
    notebook = nbformat.read(NOTEBOOK_PATH, 4)
    (parameters,) = (
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    parameters.source += f"\nSETTINGS, BENCH['rounds'], IMAGE_PATHS = {SMALL}, 1, ['mine.jpg']"
    parameters.source += "\nPART_WHOLE = []"  # tests/tasks/test_self_supervised.py trains those.
    Image.linear_gradient("L").save(tmp_path / "mine.jpg")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    assert sum("<img" in data.get("text/html", "") for data in shown) == 3
    assert sum("image/png" in data for data in shown) == 1
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)  # progress
    printed = "".join(output.get("text", "") for output in outputs)
    assert "x (published: 3.64x)" in printed
    assert "Warning" not in printed


def run_install_cell(monkeypatch, installed_names, upgraded_name):
    """Returns pip's arguments. The mock of pip changes the version of `upgraded_name`."""
    versions, commands = dict.fromkeys([*installed_names, upgraded_name], "1"), []

    def run_pip(command, **_):
        commands.append(command)
        versions[upgraded_name] = "2"
        return SimpleNamespace(returncode=0)

    cells = nbformat.read(NOTEBOOK_PATH, 4).cells
    source = next(cell.source for cell in cells if '"install"' in cell.source)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", run_pip)
        patch.setattr("shutil.which", lambda _: None)
        patch.setattr(importlib.util, "find_spec", lambda _: None)
        patch.setattr(metadata, "version", versions.get)
        patch.setattr(
            metadata, "distributions", lambda: [SimpleNamespace(name=n) for n in versions]
        )
        exec(source, {"SOURCE": "a.whl"})
    return commands[0]


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [("jax_cuda12_plugin", "jax[cuda12]"), ("libtpu", "jax[tpu]"), ("jaxlib", "jax[cpu]")],
)
def test_jax_is_upgraded_with_the_runtimes_extra(monkeypatch, plugin, expected):
    arguments = run_install_cell(monkeypatch, [plugin], upgraded_name="ruff")
    assert {"--upgrade", expected, "a.whl"} <= set(arguments)


def test_upgrading_an_imported_package_asks_for_a_restart(monkeypatch):
    with pytest.raises(RuntimeError, match=r"pip upgraded numpy, .* Restart"):
        run_install_cell(monkeypatch, [], upgraded_name="numpy")
