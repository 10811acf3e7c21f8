# Included into llama.cpp's own project when llama-cpp-python is compiled. The package forces
# llama.cpp's "common" library on, though it never loads it; that library is most of the compile time.
set(LLAMA_BUILD_COMMON OFF)
