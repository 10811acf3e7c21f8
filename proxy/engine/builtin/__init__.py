"""The built-in engine: llama.cpp through llama-cpp-python, behind the part of llama-server's protocol that we use.

It runs in a child process, since llama.cpp aborts on some inputs. It uses the C API: the package's own
completion layer hides control tokens, drops long tokens and loses characters that are split between tokens.
"""
