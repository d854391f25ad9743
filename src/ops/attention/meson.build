operator_sources += files('attention.cc', 'core_attention.cc', 'kernel.cc', 'spelling.cc', 'write_tokens.cc')
