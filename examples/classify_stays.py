"""Fit a small classifier on an ACES task, with one example for each stay of the MIMIC-IV demo.

Needs: pip install torch transformers accelerate
Example: python examples/classify_stays.py mimic-iv-demo/2.2 study --task icu_mortality
"""

import argparse
import json
import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # before transformers is imported: nothing leaves this machine

import transformers

from tokenloom import Project

WINDOW, TASKS = 128, Path(__file__).resolve().parent / "tasks"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", type=Path, help="the demo's folder, which holds hosp/ and icu/")
parser.add_argument("study", type=Path, help="a folder for the project and the model")
parser.add_argument("--task", choices=["readmission", "icu_mortality"], default="readmission")
parser.add_argument("--epochs", type=int, default=3, help="passes over the training labels")
args = parser.parse_args()

# From raw tables to tensors and labels. The project has its own folder, apart from pretraining's.
config = {
    "datasets": {"mimic": {"tables": str(args.tables.resolve()), "collation": "mimic_iv"}},
    "tokenizers": {"lifetime": {"train_on": ["mimic"], "config": "whole_patient"}},
    "tasks": {
        args.task: {
            "aces": str(TASKS / f"{args.task}.yaml"),
            "predicates": str(TASKS / "mimic_iv.yaml"),
        }
    },
}
(folder := args.study / args.task).mkdir(parents=True, exist_ok=True)
if not (project_file := folder / "tokenloom.yaml").exists():
    project_file.write_text(json.dumps(config, indent=2), "utf-8")  # JSON is YAML too
project = Project.load(folder)
project.run()

# An item is the end of a patient's record at one prediction time, after their sex and age.
options = {"task": args.task, "window": WINDOW, "repeat_static": True, "format": "transformers"}
train, held_out = (
    project.training_export("mimic", split=split, **options) for split in ("train", "held_out")
)
words = transformers.AutoTokenizer.from_pretrained(project.output / "exports/mimic@lifetime")
transformers.set_seed(0)
model = transformers.GPT2ForSequenceClassification(
    transformers.GPT2Config(
        vocab_size=len(words),
        bos_token_id=words.bos_token_id,
        eos_token_id=words.eos_token_id,
        pad_token_id=words.pad_token_id,  # by which it finds the last token of each past
        n_positions=WINDOW,
        n_embd=32,
        n_layer=1,
        n_head=2,
    )
)
arguments = transformers.TrainingArguments(
    folder / "model", num_train_epochs=args.epochs, learning_rate=2e-3, report_to="none"
)
trainer = transformers.Trainer(model, arguments, train_dataset=train, processing_class=words)
trainer.train()

# The area under the ROC curve is the chance that a positive scores above a negative.
for split, data in (("train", train), ("held_out", held_out)):
    logits, labels, _ = trainer.predict(data)
    scores = logits[:, 1] - logits[:, 0]
    gaps = scores[labels == 1, None] - scores[labels == 0]
    area = f"{(gaps > 0).mean() + (gaps == 0).mean() / 2:.2f}" if gaps.size else "undefined"
    print(f"{split}: {len(data)} predictions, {labels.sum()} positive, AUROC {area}")
