# What an editor says about each key of tokenloom.yaml. The nesting is that of the file, without
# its names and lists, and `_` describes the section itself. See schema.py.
_: A Tokenloom project. Paths are relative to this file.
output: The folder for outputs.

datasets:
  _: Hospital events by name.
  code_map: A table that renames codes and converts values, with the columns code, new_code, scale and offset.
  extras: &extras The names of the entries to switch on, among those that are off by default.
  collation:
    _: How the tables become events. A preset (clif, eicu, mimic_iv, omop), the path of a YAML file, or the settings.
    <<: &reading
      encoding: The encoding of CSV files.
      delimiter: What separates the cells of CSV files, or the word tab. Found from the header if left out.
      decimal_mark: The decimal mark of numbers written as text. Found from the values if left out.
      stray_quotes: In a tab-separated file, keep reads a quote that does not enclose a whole cell as text.
      null_values: Unquoted texts that mean missing in CSV files.
      time_format: How times are spelled, such as "%d/%m/%Y %H:%M". Found from the values if left out.
      on_bad_time: Whether a row whose time cannot be read is refused, or dropped and counted.
    subject_id: The column that identifies one timeline.
    group_id: Subjects with one value in this column, such as a patient's stays, share a split.
    default_timezone: The zone of the output, and of input times that have none.
    default_time_unit: The unit of stored times.
    comparators: &comparators With bound, a result such as <0.02 counts as 0.02.
    drop_duplicate_events: Keeps one of each set of equal events within an entry.
    max_lookback_days: Drops events more than so many days before the subject's start.
    max_lookahead_days: Drops events more than so many days after the subject's end.
    pass_through_columns: Columns of the reference to copy to subject_splits.parquet.
    extras: *extras
    subject_splits:
      _: How subjects are divided into train, tuning and held_out.
      method: By order of start, by dates, by a hash of the id, within the values of a column, or as a table says.
      train_frac: The share of groups in train.
      tuning_frac: The share of groups in tuning. The rest are held out.
      seed: For the methods hash and stratified.
      column: For the method stratified, a column of the reference.
      tuning_from: For the method dates, the first date of tuning.
      held_out_from: For the method dates, the first date of held_out.
      table: For the method file, a table with split and the subject's or group's id.
    reference:
      _: The table with one row for each subject.
      <<: &table
        <<: *reading
        table: The name of a table in the dataset's folder.
        subject_id_str: This table's own name for the column of subject ids.
        optional_columns: &optional_columns Columns that read as null where the table lacks them.
        filter_expr: &filter_expr Expressions. Keeps the rows where all are true.
        with_col_expr: Expressions that add or replace columns.
        agg_expr: Expressions that make one row for each key.
        key: The columns that agg_expr groups by.
        epoch_unit: Times are numbers in this unit, from 1970 in UTC.
      start_time: The column with each subject's start.
      end_time: The column with each subject's end.
      offset_unit: end_time is a number in this unit, from start_time.
      augmentation_tables: &joins
        _: Tables to left-join to the reference.
        <<: *table
        key: The columns to join on.
        left_key: The key's columns in the table that this one is joined to, if they have other names.
        column_prefix: Opens the name of each joined column.
        validation: On which side of the join a key may repeat (m) or not (1).
        optional: Skips the join if the table is missing.
    entries:
      _: Each turns one table into events.
      <<: *table
      table: The name of a table, or REFERENCE for the joined reference.
      prefix: Opens each code, as in prefix//value.
      code: The column whose values name the events, or a list of columns to join with //.
      literal_code: The whole code as written, such as MEDS_BIRTH, in place of prefix and code.
      keep_case: Keeps the spelling of the code and the text.
      comparators: *comparators
      time: The column of times.
      static: In place of time, for events that have none.
      numeric_value: A column of numbers.
      text_value: A column of text.
      reference_key: For a table with no subject id, the columns that join it to the reference.
      fix_date_to_time: Moves midnight to 23:59:59, so that a fact with only a date is not known too early.
      fallback_date: A column of dates. A row whose time is missing, or only midnight, stands at the end of that day.
      offset_unit: Times are numbers in this unit, from the subject's start.
      offset_from: Another column of the reference to count offsets from.
      optional: Skips the entry, with a note, if its table or a column is missing.
      extra: A name. The entry is off unless extras lists it.
      augmentation_tables:
        <<: *joins
        _: Tables to left-join to the entry's rows, before its expressions.
      description: The column that describes each code, for code_descriptions.parquet.
      hierarchy:
        _: Gives codes their parents in code_descriptions.parquet.
        <<: *reading
        column: The column of the entry's table whose values have parents.
        parent_expr: An expression that gives a row's parent, or null at the top. In place of table.
        table: A table with a row for each child and parent.
        key: That table's column of children.
        parent: That table's column of parents.
        filter_expr: *filter_expr
        optional_columns: *optional_columns
        optional: Gives no parents if the table or a column is missing.

tokenizers:
  _: Event tokenizers by name. If left out, each dataset gets one of its own name.
  train_on: The datasets whose train subjects it learns from. It is applied to these too.
  apply_to: Further datasets to tokenize with it.
  frozen: A saved tokenizer.yaml, Tokenloom's or cocoa's, to use as it is.
  extends: Another tokenizer of the project, whose settings, breaks and ids it keeps and adds to.
  pinned: Learns it once, and keeps its ids and breaks when the data changes.
  transfer:
    _: What the transfer report of each dataset is checked against.
    max_unknown_rate: The largest share of unknown tokens that passes.
    max_flagged: The most flagged codes that pass.
    min_subjects: A flag must rest on at least this many subjects.
    fail: A failed check fails the run. Otherwise it is a warning.
  notes:
    _: Weaves the subwords of notes into the timelines.
    corpora: The corpora to weave in. Each needs dataset, subject_column, time_column and subwords.
    max_tokens: The most subwords of one note. If left out, 256 or that of a base with notes.
  config:
    _: The tokenizer's settings, the path of a YAML file with them, or the preset whole_patient.
    n_bins: Quantile bins for each numeric code.
    fused: One word for each event. If false, its code, bin and text are words of their own.
    ordering: Prefixes, in the order that simultaneous events take.
    insert_clocks: Adds CLCK//HH tokens.
    clocks: The hours of clock tokens, from 0 to 23.
    insert_spacers: Adds TIME//label tokens for gaps between events.
    spacers: For each label, the least gap in minutes. These replace the defaults.
    min_training_ct: A word seen less often in training becomes UNK.
    include_numeric_values: Adds the column numeric_values to the timelines.
    include_hours_to_end_time: Adds the column hours_to_end_time to the timelines.
    shuffle_rows: Puts subjects in a fixed pseudo-random order.
    tie_aware_bins: Gives a repeated value a bin to itself, so that no bin is empty.
    bins_by_code: For each pattern of codes, a number of bins or a rising list of edges.
    value_ranges: For each pattern of codes, [low, high], with null for an open end. A value outside is removed.
    min_training_subjects: A word that fewer training subjects have becomes UNK.
    bin_codes_without_breaks: A value whose code had none in training gets Q0. If false, it gets no bin.
    fall_back_to_code: An unknown fused word takes the token of its code.
    code_parts: For each pattern of hierarchical codes, the lengths or the separator at which they are cut.
    code_parts_from: Whether the lengths in code_parts count from a code's last // or its first.
    insert_age: Puts AGE//years before the first timed event and the first after each birthday, in place of MEDS_BIRTH.
    repeat_spacers: A gap past the last bound repeats the last spacer, and then takes the remainder's.
    complete_vocabulary: Every spacer and clock, and every bin of a known code, has a token, seen in training or not.
    max_vocab_size: The number of words in the lookup. Those of the most training subjects stay.
    fall_back_to_parents: An event with no token takes that of its nearest known ancestor, by the dataset's parent_codes.

corpora:
  _: Collections of text by name.
  source: A file, folder or glob of text, JSON Lines, CSV or Parquet. It may be an s3://, gs:// or az:// URL.
  <<: &columns
    text_column: The column of texts.
    id_column: The column of document ids. If left out, id where there is one.
    split_column: With it, vocabularies are learned from train documents only.
  dataset: In place of split_column, a document has its subject's split in this dataset.
  subject_column: The column that says whom each document is about.
  time_column: The column that says when each document was written.
  time_format: How those times are spelled, such as "%d/%m/%Y %H:%M". Found from the values if left out.
  export: Also writes the corpus's subwords, or else its words, as tensors for training.
  train_tokenizer:
    _: Trains the corpus's own subword tokenizer, in place of subword.source.
    model: The kind of tokenizer.
    vocab_size: The most pieces, special tokens included.
    min_frequency: How often a piece of several characters must occur in the training text.
  config:
    _: How the text is cleaned and split, or the path of a YAML file with these settings.
    <<: *columns
    encoding: The encoding of text files, JSON Lines and CSV.
    cleaning_profile: clinical keeps the numbers, signs and masked names of notes, and finds their headers and lists. subword_cooperative keeps the case, accents, punctuation, addresses and numbers that models expect.
    unicode_normalisation_form: The Unicode normal form to put the text in.
    strip_html_tags: Deletes tags, comments, scripts and styles.
    html_entity_decode: Where tags are stripped, decodes entities.
    strip_markdown: Deletes Markdown's marks and link targets.
    preserve_md_code: Where Markdown is stripped, keeps code.
    squeeze_repeat_chars: Cuts a run of one character to max_char_run.
    max_char_run: The longest run that squeeze_repeat_chars leaves.
    map_confusables: Makes full-width characters ASCII, and look-alikes in Latin words Latin.
    emoji_handling: Whether emoji are kept, removed or replaced by emoji_sentinel.
    emoji_sentinel: What stands for an emoji.
    replace_numbers: Replaces each number by number_sentinel.
    number_sentinel: What stands for a number.
    keep_number_decimal: Keeps the decimal point of a replaced number.
    keep_number_sign: Keeps the sign of a replaced number.
    keep_number_commas: Keeps the commas of a replaced number.
    map_unicode_punctuation: Makes curly quotes, dashes and the like ASCII.
    replace_emails: Replaces each email address by mail_sentinel.
    mail_sentinel: What stands for an email address.
    replace_urls: Replaces each URL by url_sentinel.
    url_sentinel: What stands for a URL.
    keep_url_scheme: Keeps the scheme of a replaced URL, such as https.
    lowercase: Makes the text lower case.
    strip_accents: Deletes the accents of Latin, Greek and Cyrillic letters.
    remove_control_characters: Deletes control characters that are not white space.
    remove_zero_width_chars: Deletes zero-width spaces and joiners, soft hyphens and direction marks.
    normalise_whitespace: Makes each line break a line feed, and other white space a space.
    collapse_spaces: Cuts a run of spaces to one.
    trim_edges: Deletes white space at both ends of a document.
    preserve_newlines: If false, each line break becomes a space.
    remove_punctuation: Deletes punctuation, which takes in %, / and -.
    sentence_language: The language whose rules find sentences, such as en or de.
    sentence_short_forms: More abbreviations, whose stop need not end a sentence.
    tokenizer_name: How text is split into words, as whitespace, unicode, clinical, byte or char.
    preserve_empty_tokens: Keeps an empty word between adjacent white-space characters.
    record_byte_offsets: Keeps the offsets of bytes.
    record_character_offsets: Keeps the offsets of characters.
    record_word_offsets: Keeps the offsets of words.
    record_sentence_offsets: Keeps the level of sentences.
    record_paragraph_offsets: Keeps the level of paragraphs.
    record_document_offsets: Keeps the level of documents.
    minimum_token_frequency: A rarer token becomes the unknown one.
    special_tokens: For each name, a string that takes one of the first ids. unk is required.
    subword:
      _: Also builds a bundle of subwords from the same cleaned text.
      source: core_bpe_en, a tokenizer's file or folder, its name on the hub, or a mapping of its files.
      format: The format of the tokenizer's files. Found from them if left out.
      mode: Whether ids are the tokenizer's own, or numbered as the corpus's words are.
      level_name: The level's key in a bundle's levels.
      add_special_tokens: Lets the tokenizer add [CLS] and the like.
      split_special_tokens: Reads a literal [SEP] in a document as plain text.
      return_offsets: If false, the bundle gives no subword offsets.
      return_masks: If false, the bundle gives no masks.
      apply_tokenization_view: Offsets index the text as the tokenizer normalises it. If false, the cleaned text.

tasks:
  _: Outcomes to predict, by name. Each has one of aces, labels and config.
  aces: The path of an ACES task file, which may give a subject any number of labels.
  predicates: The path of this dataset's predicates for that file.
  labels: A MEDS label file, or a folder of them. It may be an s3://, gs:// or az:// URL.
  timelines: The timelines to label, each as dataset@tokenizer. All of them if left out.
  config:
    _: The outcomes, horizon and one cut for each subject, or the path of a YAML file with them.
    outcome_tokens: Words, or patterns with * and ?. Each word that matches is an outcome.
    horizon_after_threshold_s: For how many seconds from the cut an outcome counts.
    splits: The splits to label.
    threshold:
      _: Where a timeline is cut. Give one key.
      duration_s: Seconds from the first timed event other than birth.
      after_start_time_s: Seconds from start_time in subject_splits.parquet.
      first_occurrence: At the first occurrence of this word.

compute:
  _: What a run may use. Results do not depend on it.
  threads: One for each core if left out.
  memory: The budget, such as 4GB. Half of what is available if left out.
  cluster: local, or the address of a Dask scheduler.

schedule:
  _: When to build what is out of date, while `tokenloom ui` is running.
  cron: Five fields in quotes, such as "0 2 * * *", or "@hourly", "@daily", "@weekly" or "@monthly".
  timezone: The zone of those times, such as America/Chicago.
