# TranslateGemma. The template variables of the same names choose the languages.
detect:
  all: ["source_lang_code", "target_lang_code"]
text_part: {source_lang_code: en, target_lang_code: en}
