import pytest
import torch
from helpers import TOY, cloud

import pointel
from pointel.runtime import device


@pytest.mark.skipif(torch.cuda.is_available(), reason="imitates a GPU that does not work")
def test_auto_passes_over_a_gpu_that_torch_cannot_run_on(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "_gpu_works", device._gpu_works.__wrapped__)
    assert device.choose_device("auto").type == "cpu" and "Using the CPU" in caplog.text


def test_running_out_of_memory_gives_a_remedy(shapes, tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    model = pointel.create("vipformer-tiny", **TOY)
    monkeypatch.setattr(pointel.Encoder, "forward", exhausted)
    with pytest.raises(pointel.PointelError, match="ran out of memory"):
        model.embed(cloud())
    with pytest.raises(pointel.PointelError, match="lower batch_size="):
        pointel.train(shapes, tmp_path, **TOY)
