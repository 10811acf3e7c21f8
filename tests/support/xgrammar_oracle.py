"""Says whether xgrammar takes texts. It runs in a server's own environment, and imports nothing of the project.

Each line of its input is a grammar and a text, as JSON. It answers true, false, or why the grammar was refused.
"""

import json
import sys
from functools import lru_cache

import xgrammar

END = 256  # token n before it is the byte n
VOCABULARY = xgrammar.TokenizerInfo([*(bytes([n]) for n in range(END)), b"</s>"], stop_token_ids=[END])
MASK = xgrammar.allocate_token_bitmask(1, VOCABULARY.vocab_size)
compiled = lru_cache(xgrammar.GrammarCompiler(VOCABULARY, max_threads=1, cache_enabled=False).compile_grammar)


def may_write(matcher, token):
    """As a server does it: the mask decides, and then the token is taken."""
    matcher.fill_next_token_bitmask(MASK)
    word, bit = divmod(token, 32)
    return bool(int(MASK[0, word]) >> bit & 1) and matcher.accept_token(token)


def verdict(grammar, text):
    try:
        matcher = xgrammar.GrammarMatcher(compiled(grammar))
    except RuntimeError as error:
        return str(error)
    return all(may_write(matcher, token) for token in [*text.encode(), END])


for line in sys.stdin:
    print(json.dumps(verdict(*json.loads(line))), flush=True)
