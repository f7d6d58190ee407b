"""Pretrain a small GPT-2 on the MIMIC-IV demo, and let it continue a held-out patient.

Needs: pip install torch transformers accelerate
Example: python examples/pretrain_gpt2.py mimic-iv-demo/2.2 study
"""

import argparse
import json
import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # before transformers is imported: nothing leaves this machine

import polars as pl
import torch
import transformers

from tokenloom import Project

WINDOW, NEW_TOKENS = 128, 40

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", type=Path, help="the demo's folder, which holds hosp/ and icu/")
parser.add_argument("study", type=Path, help="a folder for the project and the model")
parser.add_argument("--steps", type=int, default=600, help="batches to train on")
args = parser.parse_args()

# From raw tables to tensors.
config = {
    "datasets": {"mimic": {"tables": str(args.tables.resolve()), "collation": "mimic_iv"}},
    "tokenizers": {"lifetime": {"train_on": ["mimic"], "config": "whole_patient"}},
}
args.study.mkdir(parents=True, exist_ok=True)
if not (project_file := args.study / "tokenloom.yaml").exists():
    project_file.write_text(json.dumps(config, indent=2), "utf-8")  # JSON is YAML too
project = Project.load(args.study)
project.run()

# Pretrain.
words = transformers.AutoTokenizer.from_pretrained(project.output / "exports/mimic@lifetime")
options = {"window": WINDOW, "pack": True, "repeat_static": True, "format": "transformers"}
transformers.set_seed(0)
model = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(
        vocab_size=len(words),
        bos_token_id=words.bos_token_id,
        eos_token_id=words.eos_token_id,
        pad_token_id=words.pad_token_id,
        n_positions=WINDOW,
        n_embd=64,
        n_layer=2,
        n_head=4,
    )
)
trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        args.study / "model", max_steps=args.steps, learning_rate=5e-3, report_to="none"
    ),
    train_dataset=project.training_export("mimic", **options),
    processing_class=words,
)
print(f"Mean training loss: {trainer.train().training_loss:.2f} nats per token")

# Continue a held-out patient from the start of their record.
tokenizer = project.tokenizer("lifetime", "mimic")
patient = project.training_export("mimic", split="held_out").subject_ids[0]
record = tokenizer.encode(project.events("mimic").filter(subject_id=patient).collect())
known = min(len(record.tokens), WINDOW - NEW_TOKENS)
prompt = torch.tensor([record.tokens[:known].tolist()], device=model.device)
tokens = model.eval().generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=True, use_cache=True)
events = tokenizer.to_events(tokens[0, known:].cpu(), start=record.times[known - 1])
print(f"After {known} tokens of patient {patient}, the model goes on:")
with pl.Config(tbl_rows=NEW_TOKENS, fmt_str_lengths=60, tbl_width_chars=140):
    print(events.select("time", "code", "numeric_value", "text_value"))
