test_sources += files('predict_test.cc')
