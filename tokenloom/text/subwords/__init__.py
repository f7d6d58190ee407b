"""Pretrained and trained subword tokenizers, behind the one interface in `tokenizer`.

`loading` picks the adapter: `hugging_face`, `sentence_piece` or `tiktoken_encoding`. A piece is one
entry of a tokenizer's vocabulary. A view is a text as the tokenizer normalises it.
"""
