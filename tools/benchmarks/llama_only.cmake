# llama-cpp-python forces llama.cpp's "common" library on, which builds slowly and is never loaded.
set(LLAMA_BUILD_COMMON OFF)
