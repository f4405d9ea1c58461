import pickle

import numpy as np
import pytest
from helpers import cloud, same_weights
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pointel
from pointel import PointelError


@pytest.mark.parametrize("kind", ["paths", "column", "clouds"])
def test_in_a_pipeline(kind, trained, shapes):
    files = sorted(shapes.glob("*/*.npy"))
    labels = [file.parent.name for file in files]
    samples = {
        "paths": files,
        "column": np.array(list(map(str, files)))[:, None],
        "clouds": [np.load(file)[: 70 + place] for place, file in enumerate(files)],
    }[kind]
    model = pointel.load(trained) if kind == "clouds" else trained
    pipeline = make_pipeline(pointel.Embedder(model), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, samples, labels, cv=2).mean() > 0.9
    restored = pickle.loads(pickle.dumps(pipeline.fit(samples, labels)))
    assert restored.predict([cloud("rod", 70)]).tolist() == ["rod"]
    assert len(restored[:-1].get_feature_names_out()) == 32


def test_a_sample_is_one_shape(trained, shapes):
    with pytest.raises(PointelError, match="1 samples gave 12 shapes"):
        pointel.Embedder(trained).transform([shapes / "rod"])


def test_a_run_from_the_hub(trained, tmp_path, monkeypatch):
    asked = []

    def download(repository, revision, allow_patterns):
        asked.append((repository, revision))
        assert {"config.json", "model.safetensors"} <= set(allow_patterns)
        if repository != "lab/parts":
            raise OSError("404: not found")
        return str(trained)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert same_weights(pointel.load("lab/parts@v2"), pointel.load(trained))
    with pytest.raises(PointelError, match=r"is no folder here, and could not be fetched.*404"):
        pointel.load("lab/other")
    (tmp_path / "lab").mkdir()
    with pytest.raises(PointelError, match="no such folder"):
        pointel.load("lab/parts")
    assert pointel.load("hf:lab/parts").classes
    assert asked == [("lab/parts", "v2"), ("lab/other", None), ("lab/parts", None)]
