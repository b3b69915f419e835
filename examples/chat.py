"""Talks with an instruct model. An empty line ends the conversation.

python examples/chat.py FOLDER_OR_HUB_ID

It needs the `text` extra, and a decoder that optimum or onnxruntime-genai exported.
"""

import sys

from dataflow.generation import Decoder


def main(model: str) -> None:
    decoder, messages = Decoder.from_pretrained(model), []
    print("> ", end="", flush=True)
    while question := sys.stdin.readline().strip():
        messages.append({"role": "user", "content": question})
        reply = ""
        for piece in decoder.chat(messages, max_tokens=200):
            print(piece, end="", flush=True)
            reply += piece
        messages.append({"role": "assistant", "content": reply})
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
