"""Continues a text with a language model, printing each piece as it comes.

python examples/text_generation.py FOLDER_OR_HUB_ID ["The text so far"]

It needs the `text` extra, and a decoder that optimum or onnxruntime-genai exported.
"""

import sys

from dataflow.generation import Decoder


def main(model: str, text: str = "The three primary colours are") -> None:
    decoder = Decoder.from_pretrained(model)
    print(text, end="", flush=True)
    for piece in decoder.stream(text, max_tokens=60, temperature=0.7, top_p=0.9, seed=0):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
