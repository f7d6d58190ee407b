"""The names of partitions that are made of several names of the project file."""


def pair_name(dataset: str, tokenizer: str) -> str:
    return f"{dataset}@{tokenizer}"


def labels_name(task: str, dataset: str, tokenizer: str) -> str:
    return f"{task}/{pair_name(dataset, tokenizer)}"
