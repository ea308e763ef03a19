"""Takes the README's picture. Usage: picture.py LIGHT.png [DARK.png]"""

import os
import sys
import tempfile
from pathlib import Path

from lab import jupyterlab

CELLS = {
    "imports": "import keras, numpy as np, pandas as pd, tensorflow as tf",
    "data": """X = np.random.rand(60_000, 784).astype("float32")
labels = pd.DataFrame({"digit": np.random.randint(10, size=len(X))})
class_weights, epochs = tf.ones(10), 2

def build():
    return keras.Sequential([keras.Input([784]), keras.layers.Dense(10, "softmax")])""",
    "fit": """model = build()
model.compile("adam", "sparse_categorical_crossentropy")
history = model.fit(X, labels.digit, batch_size=512, epochs=epochs, verbose=0).history
best = {"model": model, "loss": min(history["loss"])}""",
    "reset": "%reset_gpu",
}
WIDTH = 1000


def save(lab, path):
    lab.find(".jp-NotebookPanel").screenshot(path)


def main(light, dark=None):
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder), CELLS) as lab:
        for cell in CELLS:
            lab.run(cell)
        box = lab.find(".afresh-report").rect
        lab.await_idle()
        panel = lab.find(".jp-NotebookPanel").rect
        spare = panel["y"] + panel["height"] - box["y"] - box["height"] - 20
        lab.browser.set_window_size(WIDTH, lab.browser.get_window_size()["height"] - spare)
        save(lab, light)
        if dark:
            lab.go_dark()
            save(lab, dark)


if __name__ == "__main__":
    main(*sys.argv[1:])
