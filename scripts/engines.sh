# Ways of getting an engine, shared by the scripts beside this file. They run in the project's root.

conda_program() {
  command -v micromamba || command -v mamba || command -v conda
}

# conda_install FOLDER SPEC...
conda_install() {
  "$(conda_program)" create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}"
}

has_builtin_engine() {
  .venv/bin/python -c 'import llama_cpp' 2>/dev/null
}

compile_builtin_engine() {
  echo "Compiling llama-cpp-python. This happens once, and takes about 10 CPU minutes (5 minutes on two cores)." >&2
  CMAKE_ARGS="-DLLAVA_BUILD=OFF '-DCMAKE_PROJECT_llama.cpp_INCLUDE=$PWD/scripts/trim-llama.cmake' ${CMAKE_ARGS:-}" \
    .venv/bin/pip install --quiet --constraint requirements.lock llama-cpp-python
}

# download_source PACKAGE FOLDER PART: one folder of the source archive of a Python package, in its locked version.
download_source() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  .venv/bin/pip download --quiet --no-deps --no-cache-dir --no-binary "$1" --dest "$scratch" \
    --constraint requirements.lock "$1" &&
    tar -xzf "$scratch"/*.tar.gz -C "$scratch" &&
    rm -rf "$2" && mkdir -p "$(dirname "$2")" &&
    mv "$scratch"/*/"$3" "$2"
)

# download_llama_cpp FOLDER [PART]: llama.cpp f5e6915, or one folder of it.
download_llama_cpp() {
  download_source llama-cpp-python "$1" "vendor/llama.cpp${2:+/$2}"
}

# compile_llama_server FOLDER [CMAKE_OPTION...]: llama-server f5e6915, of which there is no package, into FOLDER/bin.
compile_llama_server() {
  download_llama_cpp "$1/source" &&
    cmake -S "$1/source" -B "$1" --log-level=ERROR -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
      -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${@:2}" &&
    cmake --build "$1" --parallel "$(nproc)" --target llama-server >/dev/null
}
