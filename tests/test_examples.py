import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt


def test_the_demo_beats_its_baselines(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "link_prediction.py"))
    rows = re.findall(r"^  (.+?) +(\d\.\d{3})", capsys.readouterr().out, re.MULTILINE)
    scores = {name: float(score) for name, score in rows}
    assert scores["NeATDecomposer"] > scores["(paper, venue) lookup"]
    assert scores["NeAT, folded in"] > 2 * scores["commonest area"]


def run(name, monkeypatch, tmp_path):
    """Run a gallery example on generated data, draw its figure, and return its variables."""
    plt.switch_backend("agg")
    monkeypatch.setenv("SKTENSOR_NEURAL_DATA", str(tmp_path))
    monkeypatch.setattr(plt, "show", lambda: (plt.gcf().canvas.draw(), plt.close("all")))
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"plot_{name}.py"))


def test_author_classification(monkeypatch, tmp_path):
    scores = run("author_classification", monkeypatch, tmp_path)["scores"]
    assert scores[["NeAT, transductive", "NeAT, inductive"]].min() > scores["counting venues"] - 0.1


def test_pattern_discovery(monkeypatch, tmp_path):
    assert run("pattern_discovery", monkeypatch, tmp_path)["shares"].max().median() >= 0.8


def test_recommending(monkeypatch, tmp_path):
    result = run("recommending", monkeypatch, tmp_path)
    assert result["mrr"] > 1.5 * result["baseline"]["mrr"]


def test_architecture_study(monkeypatch, tmp_path):
    searches = run("architecture_study", monkeypatch, tmp_path)["searches"]
    assert searches["Rank and width"].best_params_["rank"] > 2


def test_forecasting(monkeypatch, tmp_path):
    result = run("forecasting", monkeypatch, tmp_path)
    assert result["ours"] < 1.1 * result["baseline"]
    assert result["covered"] > 0.7  # four days of one draw: others give 0.76 to 0.95


def test_choosing_the_rank(monkeypatch, tmp_path):
    result = run("choosing_the_rank", monkeypatch, tmp_path)
    assert result["search"].best_params_["rank"] == result["stable_rank"] == 4


def test_from_csv(monkeypatch, tmp_path):
    result = run("from_csv", monkeypatch, tmp_path)
    assert result["errors"]["CP"] < 0.8 * result["errors"]["each user's mean"]
    assert set(result["top"]["genres"]) == {"Children"}
    assert result["same"]
