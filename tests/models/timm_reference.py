"""Adds timm's logits to a folder of images. Run as a script, to keep PyTorch out of TensorFlow's process."""

import sys
from pathlib import Path

import numpy as np
import timm
import torch


def main(folder, *names):
    for name in names:
        model = timm.create_model(name, pretrained=True).eval()
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        logits = {}
        for size, pixels in np.load(Path(folder, "images.npz")).items():
            images = (torch.from_numpy(pixels) / 255 - mean) / std
            logits[size] = model(images.permute(0, 3, 1, 2)).detach().numpy()
        np.savez(Path(folder, f"{name}.npz"), **logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
