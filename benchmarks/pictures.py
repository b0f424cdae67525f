"""The two image subsets, with their publishers' splits."""

import io
import tarfile

import numpy as np
import pandas as pd
from PIL import Image
from tables import SHARED


def fashion_pixels():
    """Training and test frames with a column for each pixel."""
    data = np.load(SHARED / "data/images/fashion_mnist_8k.npz")
    return [
        pd.DataFrame(data[f"x_{part}"].reshape(-1, 784))
        .add_prefix("p")
        .assign(label=data["class_names"][data[f"y_{part}"]])
        for part in ("train", "test")
    ]


def fashion_files():
    def png(pixels):
        Image.fromarray(pixels.reshape(28, 28)).save(out := io.BytesIO(), "PNG")
        return out.getvalue()

    return [
        each[["label"]].assign(image=list(map(png, each.drop(columns="label").to_numpy()))) for each in fashion_pixels()
    ]


def cifar_files():
    with tarfile.open(SHARED / "data/images/cifar10_6k.tar.gz") as archive:
        rows = [(*each.name.split("/")[-3:-1], archive.extractfile(each).read()) for each in archive if each.isfile()]
    frame = pd.DataFrame(rows, columns=["part", "label", "image"])
    return [frame.loc[frame["part"] == part, ["label", "image"]] for part in ("train", "test")]
