"""Tiny image models with weights from a formula, so that tests need no download."""

import numpy as np
import timm
import torch
from safetensors.torch import save_file

RESNET, VIT, CONVNEXT = "test_resnet.r160_in1k", "test_vit.r160_in1k", "test_convnext.r160_in1k"
SWIN = "swin_tiny_patch4_window7_224.ms_in1k"
# A step takes some milliseconds.
SMALL = {"points": 64, "image_size": 32, "views": (2, 2), "neighbours": 8, "prompt_width": 16}


def made_up(name, seed=0):
    """The same on every platform and with every version of torch."""
    weights = {k: v.clone() for k, v in timm.create_model(name).state_dict().items()}
    for key, value in sorted(weights.items()):
        if value.is_floating_point():
            noise = np.random.RandomState([seed, *key.encode()]).standard_normal(value.shape)
            if value.ndim > 1:
                value.copy_(torch.from_numpy(noise / np.sqrt(value[0].numel())))
            else:
                is_scale = key.endswith(("weight", "running_var", "gamma"))
                value.copy_(torch.from_numpy(0.1 * noise + is_scale))
    return weights


def write_weights(path, name, seed=0):
    save_file(made_up(name, seed), path)
    return path
