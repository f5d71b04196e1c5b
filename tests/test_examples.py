import re
import runpy
from pathlib import Path


def test_the_demo_beats_its_baselines(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "link_prediction.py"))
    rows = re.findall(r"^  (.+?) +(\d\.\d{3})", capsys.readouterr().out, re.MULTILINE)
    scores = {name: float(score) for name, score in rows}
    assert scores["NeATDecomposer"] > scores["(paper, venue) lookup"]
    assert scores["NeAT, folded in"] > 2 * scores["commonest area"]
