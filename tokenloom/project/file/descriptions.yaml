# What each key of tokenloom.yaml means, for editors and for the manual's page of settings. The
# nesting is that of the file, without its names and lists, and `_` describes the section itself.
# After a change: python -m tokenloom.project.file.schema && python -m tests.docs.settings_page
_: A Tokenloom project. Paths are relative to this file.
output: The folder for outputs.

datasets:
  _: Hospital events by name.
  code_map: A table that renames codes and converts values, with the columns `code`, `new_code`, `scale` and `offset`. Any kind of source can have one.
  extras: &extras The entries to switch on, by the name in their `extra`, such as `[microbiology]`.
  collation:
    _: Required with `tables`. A preset (`clif`, `eicu`, `mimic_iv`, `omop`), the path of a YAML file, or the settings themselves.
    <<: &reading
      encoding: The encoding of CSV files.
      delimiter: What separates the cells of CSV files, or the word `tab`. Found from the header if left out.
      decimal_mark: The decimal mark of numbers written as text. Found from the values if left out.
      stray_quotes: In a tab-separated file, `keep` reads a quote that does not enclose a whole cell as text.
      null_values: Texts that mean missing in a CSV file, unless they are in quotes. A list replaces the default. For R's files, set `[NA]`.
      time_format: How times are spelled, such as `%d/%m/%Y %H:%M`. Found from the values if left out.
      on_bad_time: '`drop` drops and counts a row whose time cannot be read. In the reference, it leaves that start or end empty.'
    subject_id: The column that identifies one timeline.
    group_id: Subjects with one value in this column, such as a patient's stays, share a split.
    default_timezone: The zone of the output, and of input times that have none. Name a region, such as `America/Los_Angeles`, rather than `PST`.
    default_time_unit: The unit of stored times.
    comparators: &comparators '`bound` reads a result such as `<0.02` as 0.02, and `>=50` as 50. `none` leaves it without a value. An entry may have its own.'
    drop_duplicate_events: Keeps one of each set of equal events within an entry.
    max_lookback_days: Drops events more than so many days before the subject's start. `MEDS_BIRTH` is never too early.
    max_lookahead_days: Drops events more than so many days after the subject's end.
    pass_through_columns: Columns of the reference to copy to `subject_splits.parquet`.
    extras: *extras
    subject_splits:
      _: How subjects are divided into `train`, `tuning` and `held_out`.
      method: By order of start, by dates, by a hash of the id, within each value of a column, or as a table says.
      train_frac: The share of groups in `train`.
      tuning_frac: The share of groups in `tuning`. The rest are held out.
      seed: For the methods `hash` and `stratified`.
      column: For the method `stratified`, a column of the reference.
      tuning_from: For the method `dates`, the first date of `tuning`.
      held_out_from: For the method `dates`, the first date of `held_out`.
      table: For the method `file`, a table with `split` and the subject's or group's id. An unlisted subject gets no split.
    reference:
      _: The table with one row for each subject. A repeated subject is refused.
      <<: &table
        <<: *reading
        table: The name of a table in the dataset's folder.
        subject_id_str: This table's own name for the column of subject ids.
        optional_columns: &optional_columns Columns that read as empty, with a note, where the table lacks them.
        filter_expr: &filter_expr Expressions. Keeps the rows where all are true.
        with_col_expr: Expressions that add or replace columns.
        agg_expr: Expressions that make one row for each `key`.
        key: The columns that `agg_expr` groups by. If left out, the subject, or an entry's `reference_key`.
        epoch_unit: Times are numbers in this unit, from 1970 in UTC.
      start_time: The column with each subject's start.
      end_time: The column with each subject's end.
      offset_unit: '`end_time` is a number in this unit, counted from `start_time`.'
      augmentation_tables: &joins
        _: Tables to left-join to the reference.
        <<: *table
        key: Its columns to join on.
        left_key: The columns that `key` matches, if they have other names. They may come from an earlier join.
        column_prefix: Opens the name of each joined column, so that one table can be joined twice. A name that is still taken gets the suffix `_right`.
        validation: On which side of the join a key may repeat (`m`) or not (`1`).
        optional: Skips the join, with a note, if its table, its key or a column of its expressions is missing.
    entries:
      _: A list, of which each item turns one table into events.
      <<: *table
      table: The name of a table, or `REFERENCE` for the joined reference.
      prefix: Opens each code, as in `prefix//value`.
      code: The column whose values name the events. They are put in lower case, with each run of white space, commas and underscores made one `_`. A list of columns is joined by `//`, and there a missing value is `UNK`, so no row is dropped for its code.
      literal_code: The whole code as written, such as `MEDS_BIRTH`, in place of `prefix` and `code`.
      keep_case: Keeps the case, spaces and commas of the code and the text.
      comparators: *comparators
      time: The column of times.
      static: In place of `time`, for events that have none.
      numeric_value: A column of numbers. An event whose value is no number stays, without one.
      text_value: A column of text. It is put in lower case, with each run of white space made `_`.
      reference_key: For a table with no subject id, the columns that join it to the reference. A row is kept for each subject between whose start and end it falls, both included, so a subject with an empty start or end gets none. The entry may then name the reference's columns too.
      fix_date_to_time: Moves midnight to 23:59:59, so that a fact with only a date is not known too early. Dates stored as midnight in UTC, or in the column's own zone, keep their day if the column's first 10,000 rows hold nothing else. A date is inside a subject's limits if any of its day is.
      fallback_date: A column of dates. A row whose `time` is missing, midnight, or that date's midnight in UTC stands at the end of that date. It implies `fix_date_to_time`.
      fallback_time: A column of times of day, such as `14:05:30` or `2:05 PM`. A row that falls back to its date stands at that time, unless it is midnight or cannot be read.
      offset_unit: Times are numbers in this unit, from the subject's start.
      offset_from: Another column of the reference to count offsets from.
      optional: Skips the entry, with a note, if its table or a column is missing. It is a warning if the column seems misspelled, or if no other entry gives that table's rows the same prefix.
      extra: A name. The entry is off, and its table is not read, unless `extras` lists that name.
      augmentation_tables:
        <<: *joins
        _: Tables to left-join to the entry's rows, before its expressions.
      description: The column that describes each code, for `code_descriptions.parquet`.
      hierarchy:
        _: Gives codes their parents in `code_descriptions.parquet`.
        <<: *reading
        column: The column of the entry's table whose values have parents.
        parent_expr: In place of `table`, an expression that gives a row's parent, or null at the top.
        table: A table with a row for each child and parent.
        key: That table's column of children.
        parent: That table's column of parents.
        filter_expr: *filter_expr
        optional_columns: *optional_columns
        optional: Gives no parents if the table or a column is missing.

tokenizers:
  _: Event tokenizers by name. If left out, each dataset gets one of its own name. `{}` means none.
  train_on: The datasets whose `train` subjects it learns from. It is applied to these too. Required unless it is `frozen`.
  apply_to: Further datasets to tokenize with it.
  frozen: A saved `tokenizer.yaml`, Tokenloom's or cocoa's, to use as it is. It takes no `train_on`, `extends`, `config` or `pinned`.
  extends: Another tokenizer of the project. Its settings, breaks and ids are kept, so it takes no `config`. The codes and words of `train_on` are added.
  pinned: Learns it once, and keeps its ids and breaks when the data changes.
  transfer:
    _: What the transfer report of each dataset is checked against.
    max_unknown_rate: The check `unknown_rate` fails if a larger share of the tokens is unknown.
    max_flagged: The check `flagged_codes` fails if more codes are flagged.
    min_subjects: A flag must rest on at least this many subjects.
    fail: A failed check fails the run. Otherwise it is a warning.
  notes:
    _: Weaves the subwords of notes into the timelines.
    corpora: The corpora to weave in. Each needs `dataset`, `subject_column`, `time_column` and subwords, all of one vocabulary.
    max_tokens: A note keeps its first so many subwords, and its markers come on top. If left out, 256, or that of a base or frozen file with notes.
  config:
    _: The tokenizer's settings, the path of a YAML file with them, or the preset `whole_patient`.
    n_bins: Quantile bins for each numeric code.
    fused: One word for each event. If false, its code, bin and text are words of their own.
    ordering: Prefixes, in the order that simultaneous events take.
    insert_clocks: Adds `CLCK//HH` tokens at fixed hours of the day.
    clocks: The hours of clock tokens, from 0 to 23.
    insert_spacers: Adds `TIME//label` tokens for gaps between events.
    spacers: For each label, the least gap in minutes. A file's spacers replace the defaults, while keywords and overrides add to them.
    min_training_ct: A word seen less often in training becomes `UNK`. `BOS`, `EOS`, clocks and spacers never do.
    include_numeric_values: Adds the column `numeric_values` to the timelines.
    include_hours_to_end_time: Adds the column `hours_to_end_time` to the timelines.
    shuffle_rows: Puts subjects in a fixed pseudo-random order.
    tie_aware_bins: Gives a repeated value a bin to itself, so that no bin is empty.
    bins_by_code: For each pattern of codes, a number of bins or a rising list of edges.
    value_ranges: For each pattern of codes, `[low, high]`, with `null` for an open end. A value outside is removed.
    min_training_subjects: A word that fewer training subjects have becomes `UNK`.
    bin_codes_without_breaks: A value whose code had none in training gets `Q0`. If false, it gets no bin.
    fall_back_to_code: An unknown fused word takes the token of its code. It needs `fused`.
    code_parts: For each pattern of hierarchical codes, the lengths or the separator at which they are cut.
    code_parts_from: Whether the lengths in `code_parts` count from a code's last `//` or its first.
    insert_age: In place of `MEDS_BIRTH`, puts `AGE//years` before the first timed event, and before the first after each birthday.
    repeat_spacers: A gap past the last bound repeats the last spacer, and then takes the remainder's. It needs `insert_spacers`.
    complete_vocabulary: Every spacer and clock, and every bin of a known code, has a token, seen in training or not.
    max_vocab_size: The number of words in the lookup. Those of the most training subjects stay.
    fall_back_to_parents: An event with no token takes that of its nearest known ancestor, by the dataset's `parent_codes`.

corpora:
  _: Collections of text by name.
  source: A file, folder or glob of text, JSON Lines, CSV, Parquet or workbooks. It may be an s3://, gs:// or az:// URL.
  <<: &columns
    text_column: The column of texts. If left out, `text`. Null and empty texts keep their place, and are counted.
    id_column: The column of document ids. If left out, `id` where there is one. A missing or repeated id is refused.
    split_column: The column of splits. With it, every vocabulary is learned from the `train` documents only. Letter case does not matter, and a near miss such as `training` draws a warning. Plain text files have no columns.
  dataset: In place of `split_column`, a document has its subject's split in this dataset.
  subject_column: The column that says whom each document is about. Ids match as text, so `7` is the integer 7, and `007` is not.
  time_column: The column that says when each document could first be read, such as when it was signed. A date alone is midnight, which shows a note too early.
  time_format: How those times are spelled, such as `%m/%d/%Y %H:%M`. Found from the values if left out.
  export: Also writes the corpus's subwords, or else its words, as tensors for training.
  train_tokenizer:
    _: Trains the corpus's own subword tokenizer, in place of `subword.source`.
    model: The kind of tokenizer.
    vocab_size: The most pieces, special tokens included. It must cover those and the alphabet, and a small corpus gives fewer.
    min_frequency: How often a piece of several characters must occur in the training text.
  config:
    _: How the text is cleaned and split, or the path of a YAML file with these settings. The corpus's own three columns override it.
    <<: *columns
    encoding: The encoding of text files, JSON Lines and CSV. Other bytes are refused, with the file and line.
    cleaning_profile: '`clinical` keeps the numbers, signs and masked names of notes, and finds their headers and lists. `subword_cooperative` keeps the case, accents, punctuation, addresses and numbers that models expect.'
    unicode_normalisation_form: The Unicode normal form to put the text in.
    strip_html_tags: Deletes tags, comments, scripts and styles.
    html_entity_decode: Where tags are stripped, decodes the entities that end in `;`.
    strip_markdown: Deletes Markdown's marks and link targets.
    preserve_md_code: Where Markdown is stripped, keeps code, without its backticks. If false, code is deleted.
    squeeze_repeat_chars: Cuts a run of one character to `max_char_run`. Digits and white space are left.
    max_char_run: The longest run that `squeeze_repeat_chars` leaves.
    map_confusables: Makes full-width letters and digits ASCII. In a word that has an ASCII letter, makes 40 Cyrillic and Greek look-alikes Latin. `α` and `μ` stay.
    emoji_handling: Whether emoji are kept, removed or replaced by `emoji_sentinel`. A flag or a joined sequence is one emoji. Signs that show as text, such as `©`, are none.
    emoji_sentinel: What stands for an emoji.
    replace_numbers: Replaces a number such as `-1,234.5` by `number_sentinel`. Digits after a letter, as in `B12`, stay, and `5mg` gives `<NUM>mg`.
    number_sentinel: What stands for a number.
    keep_number_decimal: Keeps the decimal point of a replaced number, as in `<NUM>.<NUM>`.
    keep_number_sign: Keeps the sign of a replaced number.
    keep_number_commas: Keeps the commas of a replaced number.
    map_unicode_punctuation: Makes curly quotes, primes, dashes, the minus sign, fraction slashes and `…` ASCII.
    replace_emails: Replaces each email address by `mail_sentinel`. Shorthand such as `95%@RA.Lungs` and `5mg@hs.then` stays.
    mail_sentinel: What stands for an email address.
    replace_urls: Replaces by `url_sentinel` what starts with `http://`, `https://`, `ftp://`, `ftps://` or `www.`, up to any closing punctuation. A bare `example.org` stays.
    url_sentinel: What stands for a URL.
    keep_url_scheme: Keeps the scheme of a replaced URL, as in `https://<URL>`.
    lowercase: Makes the text lower case.
    strip_accents: Deletes the combining marks of Latin, Greek and Cyrillic letters, as in `é`, `ά` and `й`. The marks of other scripts stay, and so do `ø` and `≠`.
    remove_control_characters: Deletes control characters that are not white space.
    remove_zero_width_chars: Deletes zero-width spaces and joiners, soft hyphens, byte order marks and direction marks. A joiner or non-joiner stays where it is spelling, as in Persian and Hindi.
    normalise_whitespace: Makes each line break (CRLF, CR, NEL, U+2028, U+2029) a line feed, and other white space a space.
    collapse_spaces: Cuts a run of spaces to one, or to none beside a line break.
    trim_edges: Deletes white space at both ends of a document.
    preserve_newlines: If false, each line break becomes a space.
    remove_punctuation: Deletes what Unicode counts as punctuation, which takes in `%`, `/` and `-`. Symbols such as `<`, `+` and `$` stay.
    sentence_language: The language whose rules find sentences. One of am, ar, bg, bn, ca, da, de, el, en, es, fi, fr, gu, hi, hy, it, ja, kk, kn, ko, ml, mr, my, nl, pa, pl, pt, ru, sk, ta, te, uk and zh.
    sentence_short_forms: More abbreviations whose stop need not end a sentence, in any letter case, with or without the last stop.
    tokenizer_name: How text is split into words. One of `whitespace`, `unicode`, `clinical`, `byte` and `char`.
    preserve_empty_tokens: Keeps an empty word between adjacent white-space characters.
    record_byte_offsets: Keeps the offsets of bytes.
    record_character_offsets: Keeps the offsets of characters.
    record_word_offsets: Keeps the offsets of words.
    record_sentence_offsets: Keeps the level of sentences.
    record_paragraph_offsets: Keeps the level of paragraphs.
    record_document_offsets: Keeps the level of documents.
    minimum_token_frequency: A rarer token becomes the unknown one.
    special_tokens: 'For each name, a string that takes one of the first ids. `unk` is required. If left out, `{unk: <UNK>, pad: <PAD>}`.'
    subword:
      _: Also builds a bundle of subwords from the same cleaned text.
      source: '`core_bpe_en`, a tokenizer''s file or folder, its name on the Hugging Face hub, or a mapping of its files.'
      format: The format of the tokenizer's files. Found from them if left out.
      mode: '`tokenizer_native` (or `native`, `tokenizer`) keeps the tokenizer''s ids. `bundle_reindexed` (or `corpus`, `bundle`) keeps its pieces, and numbers them as words are numbered, by `special_tokens` and `minimum_token_frequency`.'
      level_name: The level's key in a bundle's `levels`. Files and SQL views always say `subword`.
      add_special_tokens: Lets the tokenizer add `[CLS]` and the like.
      split_special_tokens: Reads a literal `[SEP]` in a document as plain text.
      return_offsets: If false, the bundle gives no subword offsets.
      return_masks: If false, the bundle gives no masks.
      apply_tokenization_view: Offsets index the text as the tokenizer normalises it. If false, they index the cleaned text. The ids are the same.

tasks:
  _: Outcomes to predict, by name. Each has one of `aces`, `labels` and `config`.
  aces: The path of an ACES task file, which may give a subject any number of labels.
  predicates: The path of this dataset's predicates for that file.
  labels: A MEDS label file as Parquet, CSV or a workbook, or a folder of them. It may be an s3://, gs:// or az:// URL.
  timelines: The timelines to label, each as `dataset@tokenizer`. All of them if left out.
  config:
    _: The outcomes, horizon and one cut for each subject, or the path of a YAML file with them.
    outcome_tokens: Whole words, or patterns with `*`, `?` and `[...]`, in their own letter case. Each word that matches is an outcome.
    horizon_after_threshold_s: For how many seconds from the cut an outcome counts. If left out, until the timeline ends.
    splits: The splits to label.
    threshold:
      _: Where a timeline is cut. Give one key. If left out, `duration_s` is 86400.
      duration_s: Seconds from the first timed event other than `MEDS_BIRTH`.
      after_start_time_s: Seconds from `start_time` in `subject_splits.parquet`.
      first_occurrence: At the earliest token that matches this word or pattern.

compute:
  _: What a run may use. Results do not depend on it.
  threads: One for each core if left out. Lowered if the budget cannot feed that many, at 150 MB each.
  memory: The budget, such as `4GB` or `4GiB`, and at least 500 MB. If left out, half of what is available, within a Linux container's limit.
  cluster: The address of a Dask scheduler, or `local` to start a cluster on this machine.

schedule:
  _: When to build what is out of date, while `tokenloom ui` is running.
  cron: Minute, hour, day of the month, month and day of the week, in quotes, such as `"0 2 * * *"`. Or `"@hourly"`, `"@daily"`, `"@weekly"` or `"@monthly"`. A step counts within its field, so `*/90` minutes is refused.
  timezone: The zone of those times, by region, such as `America/Chicago`.
