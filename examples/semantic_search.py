"""Find the help article that best answers a question, by meaning rather than by shared words.

    pip install ".[text]"
    python examples/semantic_search.py "I can't remember my login"

The first run downloads all-MiniLM-L6-v2 (90 MB) from the Hugging Face Hub.
"""

import sys

from dataflow.bert import BertModel

ARTICLES = [
    "Reset a forgotten password from the sign-in page.",
    "Track a parcel that has not arrived yet.",
    "Return a damaged item for a refund.",
    "Change the card that pays for your subscription.",
    "Delete your account and all of its data.",
    "Download invoices for your tax records.",
]


def main() -> None:
    question = " ".join(sys.argv[1:]) or "Where is my delivery?"
    model = BertModel.from_pretrained("Xenova/all-MiniLM-L6-v2")
    similarities = model.embed(ARTICLES) @ model.embed(question)
    print(question)
    for index in similarities.argsort()[::-1][:3]:
        print(f"  {similarities[index]:5.2f}  {ARTICLES[index]}")


if __name__ == "__main__":
    main()
