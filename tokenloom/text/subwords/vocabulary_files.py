"""Hugging Face tokenizers from tokenizer.json, and from the bare vocabularies that preceded it."""

import re
import warnings
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import BertPreTokenizer, ByteLevel

from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.subword_options import FilesSpec, expanded
from tokenloom.text.subwords.files import MAX_ID, read_as, read_json, read_lines, read_text
from tokenloom.text.subwords.whole_texts import ADDED_TOKEN_FLAGS

_BERT_TOKENS = {"unk": "[UNK]", "pad": "[PAD]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_ROBERTA_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")
_ROLES = ("unk", "pad", "bos", "eos", "cls", "sep", "mask")
_SAME_RULES = {
    "wordpiece": r"(Bert|DistilBert|MobileBert|ConvBert|Electra|MPNet)Tokenizer(Fast)?",
    "bpe_gpt2": r"(GPT2|Roberta|Bart|Longformer)Tokenizer(Fast)?",
}


def read_hugging_face(path: Path, spec: FilesSpec, format: str) -> Tokenizer:
    """Read a tokenizer's main file in the given format, and add the special tokens of `spec`."""
    if format == "wordpiece":
        tokenizer = _from_wordpiece(path, spec.lowercase)
    elif format == "bpe_gpt2":
        tokenizer = _from_gpt2(path, spec.merges and expanded(spec.merges))
    else:
        tokenizer = _from_tokenizer_json(path)
    if not 0 <= max(tokenizer.get_vocab().values(), default=-1) <= MAX_ID:
        raise TokenloomError(f"{path} has no pieces, or ids above {MAX_ID:,}. Check the file.")
    special = [(n, AddedToken(token, special=True)) for token, n in spec.special_tokens.items()]
    _add_tokens(tokenizer, special, f"{path}, special_tokens")
    return tokenizer


def _from_tokenizer_json(path: Path) -> Tokenizer:
    if (version := read_json(path).get("version", "1.0")) != "1.0":
        raise TokenloomError(
            f"{path} was saved by tokenizers 1.0 or later (file version {version}), which "
            "Tokenloom cannot read. Use the model's original files, or a tokenizer.json saved by "
            "tokenizers 0.23 or earlier."
        )
    with read_as(path, "hf_tokenizer_json"):
        return Tokenizer.from_str(read_text(path))


def _from_wordpiece(path: Path, lowercase: bool | None) -> Tokenizer:
    settings = _settings_beside(path, "wordpiece")
    ids = {piece: number for number, piece in enumerate(read_lines(path))}
    named = _BERT_TOKENS | _special_tokens(settings)
    if named["unk"] not in ids:
        raise TokenloomError(
            f"{path} has no line {named['unk']}, so it is not a WordPiece vocabulary. Check the "
            "format, and that the file has one piece on each line."
        )
    if lowercase is None:
        lowercase = settings.get("do_lower_case")
    if lowercase is None:
        lowercase = _is_uncased(path, ids)
    with read_as(path, "wordpiece"):
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token=named["unk"]))
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=lowercase,
        )
    tokenizer.pre_tokenizer, tokenizer.decoder = BertPreTokenizer(), decoders.WordPiece()
    if (first := named["cls"]) in ids and (last := named["sep"]) in ids:
        tokenizer.post_processor = processors.BertProcessing((last, ids[last]), (first, ids[first]))
    tokenizer.add_special_tokens([token for token in named.values() if token in ids])
    return _with_added_tokens(tokenizer, path, settings)


def _from_gpt2(path: Path, merges: Path | None) -> Tokenizer:
    settings, ids = _settings_beside(path, "bpe_gpt2"), read_json(path)
    if not ids.keys() >= set(ByteLevel.alphabet()) or "a</w>" in ids:
        raise TokenloomError(
            f"{path} is not a byte-level vocabulary like GPT-2's, and does not say how to split "
            "text. Use the model's tokenizer.json."
        )
    merges = merges or path.with_name("vocab.bpe" if path.name == "encoder.json" else "merges.txt")
    with read_as(f"{path} with {merges.name}", "bpe_gpt2"):
        tokenizer = Tokenizer(models.BPE(ids, _read_merges(merges)))
        space = settings.get("add_prefix_space", False)
        tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=space)
    tokenizer.decoder = decoders.ByteLevel()
    named = list(_special_tokens(settings).values())
    if [ids.get(token) for token in _ROBERTA_TOKENS] == [0, 1, 2, 3]:
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), trim_offsets=True, add_prefix_space=space
        )
        named += [*_ROBERTA_TOKENS, "<mask>"]
    else:
        named.append("<|endoftext|>")
    tokenizer.add_special_tokens(
        [AddedToken(token, lstrip=token == "<mask>") for token in named if token in ids]
    )
    return _with_added_tokens(tokenizer, path, settings)


def _add_tokens(tokenizer: Tokenizer, tokens: list[tuple[int, AddedToken]], origin: object) -> None:
    """Add the tokens, and check that the library gave each the id that was asked for."""
    tokens = sorted(tokens, key=lambda each: each[0])
    tokenizer.add_tokens([token for _, token in tokens])
    for number, token in tokens:
        if (given := tokenizer.token_to_id(token.content)) != number:
            raise TokenloomError(
                f'{origin}: the token "{token.content}" cannot have the id {number}, only {given}. '
                "A token keeps its id in the vocabulary, and new ones follow on from the last."
            )


def _read_merges(path: Path) -> list[tuple[str, str]]:
    pairs = []
    for number, line in enumerate(read_lines(path), 1):
        if line and not line.startswith("#version"):
            if len(parts := line.split(" ")) != 2:
                raise TokenloomError(
                    f"{path}, line {number}: a merge is two pieces with a space between them. "
                    "Check that this is the merges file."
                )
            pairs.append((parts[0], parts[1]))
    if not pairs:
        raise TokenloomError(f"{path} holds no merges. Check that it was copied whole.")
    return pairs


def _settings_beside(path: Path, format: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        if path.with_name(name).is_file():
            settings |= read_json(path.with_name(name))
    kind = settings.get("tokenizer_class")
    if kind and not re.fullmatch(_SAME_RULES[format], str(kind)):
        cause = f"is for a {kind}"
    elif settings.get("do_basic_tokenize") is False or settings.get("never_split"):
        cause = "changes how words are split"
    else:
        return settings
    warnings.warn(
        f"{path.with_name('tokenizer_config.json')} {cause}, but {path.name} is read by the plain "
        f"rules of {format}, so the ids may not be the model's. Use its tokenizer.json.",
        TokenloomWarning,
        stacklevel=2,
    )
    return settings


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    given = {role: settings.get(f"{role}_token") for role in _ROLES}
    return {
        role: str(token.get("content") if isinstance(token, dict) else token)
        for role, token in given.items()
        if token
    }


def _with_added_tokens(tokenizer: Tokenizer, path: Path, settings: dict[str, Any]) -> Tokenizer:
    listed = path.with_name("added_tokens.json")
    with read_as(f"The list of added tokens beside {path}", "tokens with their ids"):
        tokens = [
            (int(number), _added_token(each))
            for number, each in settings.get("added_tokens_decoder", {}).items()
        ]
        if not tokens and listed.is_file():
            special = [
                *_special_tokens(settings).values(),
                *(settings.get("additional_special_tokens") or []),
            ]
            tokens = [
                (number, AddedToken(token, special=token in special))
                for token, number in read_json(listed).items()
            ]
        _add_tokens(tokenizer, tokens, f"The added tokens beside {path}")
    return tokenizer


def _added_token(entry: dict[str, Any]) -> AddedToken:
    return AddedToken(entry["content"], **{k: entry[k] for k in ADDED_TOKEN_FLAGS if k in entry})


def _is_uncased(path: Path, ids: dict[str, int]) -> bool:
    letters = "".join(piece for piece in ids if not re.fullmatch(r"\[.+\]|<.+>", piece))
    uncased = letters == letters.lower()
    # Models have been trained on lower-cased text with a cased vocabulary, and with accents kept.
    if not uncased or re.search("[à-åè-ïò-öù-ü]", letters):
        found, done = (
            ("accents and no capitals", "lower-cased and loses its accents")
            if uncased
            else ("capitals", "left in its case")
        )
        warnings.warn(
            f"{path} does not say whether its model lower-cases text. It has {found}, so text is "
            f"{done}. To be sure, set lowercase, or put the model's tokenizer_config.json, with "
            "do_lower_case, beside it.",
            TokenloomWarning,
            stacklevel=2,
        )
    return uncased
