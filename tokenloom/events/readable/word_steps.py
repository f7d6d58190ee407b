"""The readable steps that concern words: their spelling, the lookup, and their tokens."""

import polars as pl

from tokenloom.events.code_rules import parts_of
from tokenloom.events.readable.steps import ENDS, code, per_code, subject, word
from tokenloom.events.settings import TokenizerSettings


def get_pretokenized(events: pl.LazyFrame, settings: TokenizerSettings) -> pl.LazyFrame:
    """`to_tokenize` lists any broader codes, then the code, bin and text, joined or apart."""
    parts = pl.concat_list("code", "binned_value", "text_value").list.drop_nulls()
    words = pl.concat_list(parts.list.join("_")) if settings.fused else parts
    if settings.code_parts:
        broader = per_code(events, lambda codes: parts_of(codes, settings.code_parts), pl.String)
        words = pl.concat_list(broader, words)
    return events.with_columns(to_tokenize=words)


def get_lookup(training: pl.LazyFrame, settings: TokenizerSettings) -> pl.DataFrame:
    """`UNK` as token 0, then the training words that are common enough, in byte order."""
    seen = training.select(subject, word).explode("to_tokenize")
    if settings.fall_back_to_code:
        codes = training.filter(word.list.last() != code).select(subject, to_tokenize=code)
        seen = pl.concat([seen, codes])
    exempt = word.is_in(ENDS) | word.str.starts_with("CLCK//") | word.str.starts_with("TIME//")
    frequent = pl.col("count") >= settings.min_training_ct
    widespread = pl.col("subjects") >= settings.min_training_subjects
    words = (
        seen.group_by(word)
        .agg(count=pl.len(), subjects=subject.n_unique())
        .filter(word != "UNK", exempt | (frequent & widespread))
        .sort(word)
    )
    return (
        pl.concat([pl.LazyFrame({"to_tokenize": ["UNK"]}), words], how="diagonal")
        .with_row_index("token")
        .collect()
    )


def add_tokens(
    events: pl.LazyFrame, lookup: pl.DataFrame, settings: TokenizerSettings
) -> pl.LazyFrame:
    """`token` lists each event's tokens. An unknown fused word may take its code's."""

    def token_of(words: pl.Expr) -> pl.Expr:
        known, tokens = lookup["to_tokenize"], lookup["token"]
        return words.replace_strict(known, tokens, default=0, return_dtype=pl.UInt32)

    tokens = word.list.eval(token_of(pl.element()))
    if settings.fall_back_to_code:
        broader, own = tokens.list.head(word.list.len() - 1), tokens.list.last()
        tokens = pl.concat_list(broader, pl.when(own == 0).then(token_of(code)).otherwise(own))
    return events.with_columns(token=tokens)
