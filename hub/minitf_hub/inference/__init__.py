"""Using a model: a `Translator` or a `LanguageModel`, which runs on an `Engine`."""
