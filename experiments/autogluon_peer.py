"""AutoGluon MultiModal on a run's split. versus_autogluon.py runs it with AutoGluon's own Python.

python autogluon_peer.py DATA splits.csv OUT BACKBONE SECONDS [EPOCHS, for the tuned settings]
"""

import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from sklearn.metrics import balanced_accuracy_score


def main(data: str, splits: str, out: str, backbone: str, seconds: str, tuned: str = "") -> None:
    files = {path.stem: str(path.absolute()) for path in Path(data).rglob("*.jpg")}
    rows = pd.read_csv(splits)
    rows["image"] = rows["image"].map(files)
    parts = {name: part[["image", "label"]] for name, part in rows.groupby("split")}
    settings = {"model.names": ["timm_image"], "model.timm_image.checkpoint_name": backbone}
    if tuned:
        # Its remedy for rare classes, quick's size, and a schedule about as long as the limit.
        weights = 1 / parts["train"]["label"].value_counts().sort_index()
        settings |= {
            "optim.loss_func": "focal_loss",
            "optim.focal_loss.alpha": (weights / weights.sum()).tolist(),
            "optim.focal_loss.gamma": 1.0,
            "model.timm_image.image_size": 192,
            "optim.lr": 0.001,
            "optim.max_epochs": int(tuned),
            "optim.val_check_interval": 1.0,
            "env.batch_size": 32,
            "env.per_gpu_batch_size": 32,
        }
    # It cannot choose checkpoints by balanced accuracy. Macro F1 is the nearest that it has.
    predictor = MultiModalPredictor("label", eval_metric="f1_macro", path=out, verbosity=1)
    predictor.fit(
        parts["train"], tuning_data=parts["validation"], time_limit=int(seconds), hyperparameters=settings
    )
    test = parts["test"].assign(prediction=predictor.predict(parts["test"]))
    test.to_csv(Path(out) / "predictions.csv", index=False)
    print(balanced_accuracy_score(test["label"], test["prediction"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
