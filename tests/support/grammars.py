"""Put words in the model's mouth."""

from llama_cpp import LlamaGrammar


def saying(text):
    return LlamaGrammar.from_string(f'root ::= "{text}"')
