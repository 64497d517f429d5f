import base64
import copy
import csv
import io
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.ttLib import TTFont
from helpers import CLASSES
from matplotlib.figure import Figure

import ibcaps_jax
from ibcaps_jax import UserError, registry
from ibcaps_jax.benchmark.table import make_benchmark_table
from ibcaps_jax.corruptions import Corruption
from ibcaps_jax.evaluators.interface import Evaluator
from ibcaps_jax.evaluators.robustness_report import plot_robustness
from ibcaps_jax.files import FORMAT, write_arrays, write_json
from ibcaps_jax.metrics import compute_class_metrics, describe_classes
from ibcaps_jax.report import Part, Report, Run, Table, build_sections, read_runs, write_page
from ibcaps_jax.report.comparisons import list_comparisons
from ibcaps_jax.report.formats import render_figure, render_files
from ibcaps_jax.report.groups import group_runs
from ibcaps_jax.report.learning_curves import plot_learning_curves
from ibcaps_jax.report.parts import Section
from ibcaps_jax.report.summary import make_summary_table
from ibcaps_jax.tasks.single_label_report import plot_confusion
from ibcaps_jax.text import escape_latex, escape_markdown

FIXTURE = Path(__file__).parent / "fixtures/run_format_1"
(SAVED_RUN,) = read_runs([FIXTURE])


def make_run(accuracy, seed, beta=1e-3):
    results = copy.deepcopy(SAVED_RUN.results)
    results["clean_accuracy"] = results["metrics"]["clean_accuracy"] = accuracy
    results["config"]["seed"], results["config"]["loss"]["beta"] = seed, beta
    return Run(results, SAVED_RUN.arrays)


def make_unlabelled_run(error=0.25, seed=0, **model_values):
    """Returns a run of which no component is registered."""
    config = {
        "seed": seed,
        "recipe": "own_recipe",
        "task": {"name": "own_task"},
        "model": {"name": "own_model", **model_values},
        "data": {"name": "own_data"},
        "train": {"epochs": 2, "sampling": "uniform", "corruptions": ["own_noise"]},
        "eval": {"evaluators": ["own_evaluator"]},
    }
    results = {
        "format": FORMAT,
        "task": "own_task",
        "config": config,
        "code": "digest",
        "environment": SAVED_RUN.results["environment"],
        "data": SAVED_RUN.results["data"] | {"name": "own_data", "class_names": []},
        "metrics": {"squared_error": error, "cluster_accuracy": 0.5, "undefined": None},
        "arrays": [],
        "history": [
            {"step": 1, "epoch": 0.5, "time": 0, "loss": 3.0},
            {"step": 2, "epoch": 1.0, "time": 1, "loss": 2.0, "validation_squared_error": error},
        ],
    }
    return Run(results)


def label_groups(runs):
    ((_, groups),) = list_comparisons(group_runs(runs))
    return groups


@pytest.fixture
def register_temporarily(monkeypatch):
    """Adds a user's component to a registry for one test."""

    def register(components, name, factory, **declarations):
        registry.load_builtins()
        component = registry.Component(name, factory, register, **declarations)
        monkeypatch.setitem(components._components, name, component)

    return register


def extract_svgs(page):
    return [base64.b64decode(text).decode() for text in re.findall('xml;base64,([^"]+)', page)]


def write_run(directory, accuracy=0.9, seed=0, code=None, **entries):
    """Writes the results of a run of a user's aggregator called Attention."""
    results = make_run(accuracy, seed).results | entries | ({"code": code} if code else {})
    results["config"]["model"]["name"] = "Attention"
    write_json(directory / "results.json", results)


def read_summary_rows(*paths):
    """Returns the label, seed count and accuracy of each row of the summary."""
    groups = label_groups(read_runs(paths))
    return [(row[0], row[2], row[4]) for row in make_summary_table(groups).rows]


def make_imbalanced_run(class_names, seed=0):
    """Its classes have 8, 2 and 0 test images, and a recall of 7/8 and 1/2."""
    run = make_run(0.8, seed)
    run.results["data"]["class_names"] = class_names
    cells = {"label": [0, 0, 1, 1], "predicted": [0, 1, 0, 1], "count": [7, 1, 1, 1]}
    set_confusion(run, cells)
    return run


def set_confusion(run, cells):
    by_class = compute_class_metrics(cells, run.results["data"]["class_names"])
    run.results.update(by_class, confusion=cells)
    run.results["metrics"]["balanced_accuracy"] = by_class["balanced_accuracy"]


def test_only_runs_that_differ_in_the_seed_alone_are_averaged():
    runs = [
        make_run(0.8, 0),
        make_run(0.9, 1),
        make_run(1.0, 2),
        make_run(1.0, 2),
        make_run(0.5, 0, 0.1),
    ]
    groups = label_groups(runs)
    assert [(row[0], row[2], row[4]) for row in make_summary_table(groups).rows] == [
        ("IBCapsNet", "3", "90.00 ± 10.00"),
        ("IBCapsNet, beta=0.1", "1", "50.00"),
    ]


def test_class_names_are_literal_in_figures(tmp_path):
    write_page(
        build_sections([make_run(0.8, 0), make_run(0.9, 1)]),
        tmp_path / "page.html",
        {"<i>": "<script>"},
    )
    page = (tmp_path / "page.html").read_text()
    assert "&lt;i&gt; failed: &lt;script&gt;" in page
    texts = {text for svg in extract_svgs(page) for text in ElementTree.fromstring(svg).itertext()}
    assert {*CLASSES, "Counts summed over 2 seeds"} <= texts


def test_tables_and_figures_are_saved_as_files(tmp_path):
    runs = [make_run(0.8, 0), make_run(0.9, 1)]
    for run in runs:
        run.results["data"]["notes"] = ["A caveat."]
    Report(build_sections(runs)).save(tmp_path)
    latex = (tmp_path / "tables/custom_summary.tex").read_text()
    assert r"85.00 $\pm$ 7.07" in latex
    assert "A caveat." in latex
    assert (tmp_path / "figures/custom_learning.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "figures/custom_learning.png").read_bytes().startswith(b"\x89PNG")


def test_text_is_escaped_in_latex_and_csv():
    table = Table(["=a_b"], [[r"\x{50%}"]])
    assert r"=a\_b \\" in table.render_latex()
    assert r"\textbackslash{}x\{50\%\} \\" in table.render_latex()
    assert table.render_csv().startswith("'=a_b")


@pytest.mark.parametrize("second_seed", [0, 1])
@pytest.mark.parametrize("digest_file", ["results.json", "data.json", None])
def test_aggregators_with_one_name_have_a_row_each(tmp_path, second_seed, digest_file):
    for name, accuracy, seed in (("a", 0.8, 0), ("b", 0.6, second_seed)):
        write_run(tmp_path / name, accuracy, seed, name if digest_file == "results.json" else None)
        if digest_file == "data.json":
            write_json(tmp_path / name / "data.json", {"code": name})
    assert read_summary_rows(tmp_path) == [
        ("Attention (a)", "1", "80.00"),
        ("Attention (b)", "1", "60.00"),
    ]


def test_seeds_of_one_aggregator_are_averaged_and_a_copy_counts_once(tmp_path):
    write_run(tmp_path / "a", 0.8, 0, "same")
    write_run(tmp_path / "b", 0.9, 1, "same")
    shutil.copytree(tmp_path / "b", tmp_path / "copy")
    assert read_summary_rows(tmp_path) == [("Attention", "2", "85.00 ± 7.07")]


@pytest.mark.parametrize(
    ("seed", "environment"),
    [(0, {}), (1, {"device": "Another GPU"}), (1, {"versions": {"ibcaps-jax": "9.0"}})],
)
def test_a_repeated_seed_or_another_environment_has_its_own_row(tmp_path, seed, environment):
    write_run(tmp_path / "x/run", 0.8, 0, "same")
    environment = SAVED_RUN.results["environment"] | environment
    write_run(tmp_path / "y/run", 0.6, seed, "same", environment=environment)
    assert read_summary_rows(tmp_path) == [
        ("Attention (x/run)", "1", "80.00"),
        ("Attention (y/run)", "1", "60.00"),
    ]


def test_csv_holds_plain_numbers():
    runs = [make_run(0.8, 0), make_run(0.9, 1), make_run(0.5, 0, beta=0.1)]
    groups = label_groups(runs)
    averaged, single = csv.DictReader(io.StringIO(make_summary_table(groups).render_csv()))
    assert (averaged["Parameters"], averaged["Clean, %"]) == ("10241", "85")
    assert float(averaged["Clean, % (SD)"]) == pytest.approx(50**0.5)
    assert (single["Clean, %"], single["Clean, % (SD)"]) == ("50", "")


def test_class_metrics_follow_from_the_confusion_cells():
    cells = {"label": [0, 0, 1, 2], "predicted": [0, 3, 0, 2], "count": [6, 2, 3, 1]}
    assert compute_class_metrics(cells, ["a", "b", "c", "d"]) == {
        "balanced_accuracy": (0.75 + 0 + 1) / 3,
        "per_class": {
            "a": {"count": 8, "recall": 0.75, "precision": 6 / 9},
            "b": {"count": 3, "recall": 0, "precision": None},
            "c": {"count": 1, "recall": 1, "precision": 1},
            "d": {"count": 0, "recall": None, "precision": 0},
        },
    }


def test_unequal_classes_show_balanced_accuracy_and_literal_names():
    run = make_imbalanced_run(["<b>*a*</b>", "=b|\n", "n/a"])
    report = Report(build_sections([run]))
    assert "<td>68.75</td>" in report["summary"]._repr_html_()
    assert "&lt;b&gt;*a*&lt;/b&gt;" in report["per_class"]._repr_html_()
    files = render_files(report["per_class"].sections)
    markdown = files["tables/custom_per_class.md"].decode()
    assert r"| &lt;b&gt;\*a\*&lt;/b&gt; |" in markdown
    assert r"| =b\|\\n " in markdown
    rows = list(csv.reader(io.StringIO(files["tables/custom_per_class.csv"].decode())))
    assert [row[1:] for row in rows[1:]] == [
        ["<b>*a*</b>", "8", "87.5", "87.5"],
        [r"'=b|\n", "2", "50", "50"],
        ["n/a", "0", "", ""],
    ]
    assert describe_classes(run.results) == [
        "Balanced accuracy: 68.75%",
        r"Recall, lowest first: =b|\n 50.00% of 2; <b>*a*</b> 87.50% of 8",
    ]


def test_equal_classes_and_standard_datasets_show_no_balanced_accuracy():
    equal, standard = make_run(1, 0), make_imbalanced_run(["a", "b", "c"])
    set_confusion(equal, {"label": [0, 1, 2], "predicted": [0, 1, 1], "count": [5, 5, 5]})
    standard.results["data"]["name"] = "svhn"
    for run in (equal, standard):
        assert describe_classes(run.results) == []
        assert "Balanced, %" not in make_summary_table(group_runs([run])).header


def test_markup_characters_are_escaped():
    assert escape_markdown("_a_b_ [x](y) `z` &lt;") == r"\_a_b\_ \[x\](y) \`z\` &amp;lt;"
    assert escape_latex("*a--b\n\n\udc80") == r"{*}a-{}-b" + "".join(
        rf"\textbackslash{{}}{name}" for name in ("n", "n", "udc80")
    )


def test_long_and_cjk_class_names_are_drawn_in_full():
    names = [
        "Tomato___Tomato_Yellow_Leaf_Curl_Virus",
        "东北虎与孟加拉虎的杂交后代以及猫",
        "ねこ고양이",
    ]
    run = make_imbalanced_run(names)
    figure = plot_confusion(*group_runs([run]))
    for file_format in ("png", "pdf"):
        render_figure(figure, file_format)  # A missing glyph is a warning, which fails the test.
    (ax,) = figure.axes
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        assert [label.get_text().replace("\n", "") for label in labels] == names
        corners = np.vstack([label.get_window_extent().corners() for label in labels])
        assert all(figure.bbox.contains(*corner) for corner in corners)

    page = Report(build_sections([run]))["confusion"]._repr_html_()
    (font_data,) = re.findall('ttf;base64,([^"]+)', *extract_svgs(page))
    font = TTFont(io.BytesIO(base64.b64decode(font_data)))
    assert set(map(chr, font.getBestCmap())) >= set(names[1] + names[2])


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({}, [0, 80]),
        ({"sweep_examples": 10, "sweep_clean_accuracy": 0.7}, [0, 70]),
        ({"sweep_examples": 10}, [0.1, 100]),
    ],
)
def test_level_zero_of_a_curve_uses_the_swept_images(entries, expected):
    groups = label_groups([Run(make_run(0.8, 0).results | entries)])
    (line,) = plot_robustness(groups, "pixel").axes[0].lines
    np.testing.assert_allclose(line.get_xydata()[0], expected)


@pytest.fixture
def summary_report():
    return ibcaps_jax.compare(FIXTURE)["summary"]


@pytest.mark.parametrize("name", ["report.html", "tables/custom_summary.csv"])
def test_saving_refuses_to_overwrite_an_unrelated_file(summary_report, tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(UserError, match=f"Refusing to overwrite {re.escape(str(path))}:"):
        summary_report.save(tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["mine"]


def test_saving_replaces_earlier_reports_but_no_file_added_since(summary_report, tmp_path):
    Report(build_sections([make_run(0.5, 0)]))["summary"].save(tmp_path)
    Report(build_sections([make_run(0.5, 0)]))["per_class"].save(tmp_path)
    summary_report.save(tmp_path)
    assert "100.00" in (tmp_path / "tables/custom_summary.md").read_text()
    (tmp_path / "tables/custom_robustness_pixel.csv").write_text("mine")
    with pytest.raises(UserError, match=r"custom_robustness_pixel\.csv"):
        ibcaps_jax.compare(FIXTURE)["robustness_pixel"].save(tmp_path)


def test_saving_replaces_a_report_of_version_0_1(summary_report, tmp_path):
    format_1_page = (
        "<!doctype html>\n<html lang=en>\n<title>LeNet</title>\n<div class=ibcaps>\n</div>\n"
    )
    (tmp_path / "report.html").write_text(format_1_page)
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/custom_summary.md").write_text("| LeNet |")
    summary_report.save(tmp_path)
    assert "IBCapsNet" in (tmp_path / "tables/custom_summary.md").read_text()


def test_a_registered_users_dataset_shows_its_unequal_classes(register_temporarily):
    register_temporarily(registry.DATASETS, "own_data", None)
    run = make_imbalanced_run(["a", "b", "c"])
    run.results["data"]["name"] = "own_data"
    assert describe_classes(run.results)[0] == "Balanced accuracy: 68.75%"
    assert describe_classes(make_unlabelled_run().results) == []


def test_a_run_of_unregistered_components_without_labels_is_reported():
    report = Report(build_sections([make_unlabelled_run(0.25, 0), make_unlabelled_run(0.35, 1)]))
    assert report.names == ["summary", "learning"]
    (table,) = report.sections[0].parts[0].items
    assert dict(zip(table.header, *table.rows, strict=True)) == {
        "Model": "own model",
        "Epochs": "2",
        "Seeds": "2",
        "squared_error": "0.3 ± 0.07071",
        "Cluster, %": "50.00 ± 0.00",
    }
    assert "<td class=label>own_task</td>" in report._repr_html_()


def test_learning_curves_plot_each_logged_quantity():
    axes = plot_learning_curves(label_groups([make_unlabelled_run(0.25)])).axes
    assert {ax.get_title(): ax.lines[0].get_xydata().tolist() for ax in axes} == {
        "Training loss": [[0.5, 3], [1, 2]],
        "Validation squared error": [[1, 0.25]],
    }


def test_runs_with_different_keys_and_metrics_are_compared():
    runs = [make_unlabelled_run(width=width) for width in (8, None, "wide", [1, 2])]
    table = make_summary_table(label_groups([*runs, make_run(0.8, 0)]))
    indices = [table.header.index(name) for name in ("Model", "Clean, %", "squared_error")]
    (builtin_label, *builtin_cells), *own = ([row[i] for i in indices] for row in table.rows)
    assert builtin_label.startswith("IBCapsNet, paper recipe")
    assert builtin_cells == ["80.00", "n/a"]
    assert [cells for _, *cells in own] == [["n/a", "0.25"]] * 4
    assert [re.findall("width=([^,]+)", row[0]) for row in own] == [
        ["1+2"],
        ["8"],
        ["None"],
        ["wide"],
    ]


def test_absent_evaluator_results_omit_only_their_parts():
    results = make_run(0.8, 0).results
    assert "traversals" not in (names := Report(build_sections([Run(results)])).names)
    assert {"robustness_pixel", "reconstructions", "kl"} <= set(names)
    for key in ("robustness", "sweep_examples", "reconstruction_error", "kl_by_dimension"):
        del results[key]
    names = Report(build_sections([Run(results)])).names
    assert names == [
        "summary",
        "uncertainty",
        "learning",
        "information_plane",
        "per_class",
        "confusion",
    ]


def test_notes_name_the_corruptions_that_are_in_or_like_training(register_temporarily):
    corruption = Corruption(None, (0.5,), resembles=("additive",))
    register_temporarily(registry.CORRUPTIONS, "speckle", corruption, title="RGB speckle")
    run = make_run(0.8, 0)
    run.results["config"]["train"]["corruptions"] = ["additive"]
    for name in ("speckle", "unregistered"):
        run.results["robustness"]["pixel"][name] = {"levels": [0.5], "accuracy": [0.4]}
    (section,) = Report(build_sections([run]))["robustness_pixel"].sections
    assert section.notes[-2:] == [
        "Seen in training: additive.",
        "Like a training corruption: RGB speckle.",
    ]
    assert section.parts[0].items[1].header[2:] == ["RGB speckle, %", "Unregistered, %"]


def test_an_evaluators_report_gets_the_groups_that_have_its_arrays(register_temporarily, tmp_path):
    def make_parts(groups):
        rows = [[g.label, g.runs[0].arrays["own_evaluator"]["values"].sum()] for g in groups]
        yield Part("own", "<b>Heading</b>", "<i>Text</i>", [Table(["Model", "Sum"], rows)])

    register_temporarily(registry.EVALUATORS, "own_evaluator", Evaluator(None, make_parts))
    for name, width in (("complete", 1), ("copied", 2)):
        results = make_unlabelled_run(width=width).results | {"arrays": ["own_evaluator"]}
        write_json(tmp_path / name / "results.json", results)
    write_arrays(tmp_path / "complete/own_evaluator.npz", {"values": np.arange(4)})
    report = ibcaps_jax.compare(tmp_path, FIXTURE)["own"]
    ((label, total),) = report.sections[0].parts[0].items[0].rows
    assert ("width=1" in label, total) == (True, "6")
    assert (
        ">&lt;b&gt;Heading&lt;/b&gt;</h3>\n<p>&lt;i&gt;Text&lt;/i&gt;</p>" in report._repr_html_()
    )


def test_invalid_parts_and_tables_are_refused(register_temporarily):
    with pytest.raises(UserError, match="has 1 cells, and its header"):
        Table(["a", "b"], [[1]])
    with pytest.raises(UserError, match="items of the Part 'a' must be a list"):
        Part("a", "A", "", Figure())
    register_temporarily(registry.EVALUATORS, "own_evaluator", Evaluator(None, lambda _: Figure()))
    with pytest.raises(UserError, match="must yield Parts, not <Figure"):
        build_sections([make_unlabelled_run()])


@pytest.mark.parametrize("names", [["../outside"], ["/absolute"], "reconstructions"])
def test_array_names_that_are_not_identifiers_are_refused(tmp_path, names):
    write_arrays(tmp_path / "outside.npz", {"values": np.arange(4)})
    write_json(tmp_path / "run/results.json", make_unlabelled_run().results | {"arrays": names})
    with pytest.raises(UserError, match="must list names of evaluators"):
        read_runs([tmp_path / "run"])


def test_names_are_sanitised_and_every_table_has_its_own_file():
    table = Table(["a"], [[1]])
    names = ["../x", "__/X", "x" * 300]
    parts = [Part(name, "", "", [table]) for name in names] + [Part("two", "", "", [table] * 2)]
    sections = [Section("a><", "", [], parts, [])]
    stems = [Path(name) for name in render_files(sections) if name.endswith(".csv")]
    assert {stem.parent for stem in stems} == {Path("tables")}
    expected = ["a______x", "a______X_2", "a___" + "x" * 52, "a___two_1", "a___two_2"]
    assert [path.stem for path in stems] == expected
    assert "<h2 id=a__>" in Report(sections)._repr_html_()


def test_cells_may_be_numbers():
    table = Table(["Name", 1], [[1234, np.float32(0.5)], [True, None], [-2e-12, np.nan]])
    assert table.rows == [["1,234", "0.5"], ["True", "n/a"], ["-2e-12", "n/a"]]
    assert table.render_csv().split() == ["Name,1", "1234,0.5", "True,", "-2e-12,"]


def test_the_benchmark_table_shows_routing_iterations_and_missing_timings():
    row = {"model": "em_routing", "routing_iterations": 3, "image_shape": [28, 28, 1]}
    row |= {
        "parameters": 1000,
        "forward_flops": None,
        "train_peak_bytes": 2e6,
        "compile_seconds": 1,
    }
    row |= {"latency_ms": 2.0, "latency_ms_range": [1.0, 3.0]}
    (cells,) = make_benchmark_table([row]).rows
    assert cells[:6] == ["EM routing (3)", "28x28x1", "1,000", "n/a", "2", "1.0"]
    assert cells[6:] == ["n/a", "n/a", "2.0 ±50%", "n/a", "n/a"]
