"""The queries that the demo shows and suggests."""

START_OF_A_TIMELINE = """
    SELECT position, time, token, word FROM tokens
    WHERE dataset = 'lakeside' AND tokenizer = 'lakeside' AND subject_id = 'L0001'
    ORDER BY position LIMIT 14"""

UNKNOWN_RATES = """
    SELECT dataset, tokenizer, count(*) AS tokens,
        round(100 * avg((token = 0)::INTEGER), 2) AS percent_unknown
    FROM tokens WHERE tokenizer <> 'with_notes'
    GROUP BY ALL ORDER BY tokenizer DESC, dataset DESC"""

FLAGGED_CODES = """
    SELECT code, events, round(100 * unknown_rate) AS percent_unknown, flag FROM transfer
    WHERE dataset = 'hillcrest' AND tokenizer = 'lakeside' AND flag IS NOT NULL
    ORDER BY unknown_rate, events DESC"""

START_OF_A_NOTE = """
    SELECT level, position, token, piece, raw_start, raw_end,
        substring(text, raw_start + 1, raw_end - raw_start) AS raw_text
    FROM text_tokens JOIN documents USING (corpus, document_id)
    WHERE corpus = 'lakeside_notes' AND document_id = 'L0001-01' AND raw_end BETWEEN 1 AND 25
    ORDER BY level DESC, position"""

NOTE_IN_A_TIMELINE = """
    SELECT position, tokens.time, token, word, document_id,
        substring(text, raw_start + 1, raw_end - raw_start) AS raw_text
    FROM note_tokens JOIN tokens USING (dataset, tokenizer, subject_id, position)
    JOIN documents USING (corpus, document_id, subject_id)
    WHERE tokenizer = 'with_notes' AND subject_id = 'L0001' ORDER BY position LIMIT 5"""

# Each fits on a line, and holds nothing that a shell expands inside double quotes.
SUGGESTIONS = {
    "Find the codes that Lakeside has never seen": (
        "SELECT code, count(*) AS events FROM events GROUP BY code "
        "HAVING bool_and(dataset = 'hillcrest') ORDER BY code"
    ),
    "See a different unit push Hillcrest's creatinine into one bin, with no unknown token": (
        "SELECT dataset, word, count(*) AS tokens FROM tokens "
        "WHERE tokenizer = 'lakeside' AND contains(word, 'creatinine') GROUP BY ALL ORDER BY ALL"
    ),
}
