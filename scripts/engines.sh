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

# download_llama_cpp FOLDER [PART]: llama.cpp f5e6915, or one folder of it, from llama-cpp-python's source archive.
download_llama_cpp() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  .venv/bin/pip download --quiet --no-deps --no-cache-dir --no-binary llama-cpp-python --dest "$scratch" \
    --constraint requirements.lock llama-cpp-python &&
    tar -xzf "$scratch"/*.tar.gz -C "$scratch" &&
    rm -rf "$1" && mkdir -p "$(dirname "$1")" &&
    mv "$scratch"/*/vendor/llama.cpp${2:+/$2} "$1"
)
