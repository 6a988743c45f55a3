"""A small semantic search: python search.py "your question" """

import sys

import numpy as np
from embedder import batcher, to_request, to_vector

NOTES = [
    "Weathering steel grows a skin of rust that protects the metal under it.",
    "Leave the dough in the fridge overnight, and bake it straight from cold.",
    "The night train to Vienna leaves at ten and has a dining car.",
    "Tomatoes split when a dry spell ends in heavy rain.",
    "A forked process keeps its parent's memory, but only one of its threads.",
    "Tune the low string first, and the others against it.",
    "The tide is lowest about an hour after the moon passes overhead.",
    "Interest on the loan is fixed for five years, and floats after that.",
]
QUESTIONS = ["Why does that bridge never need paint?", "How do I make bread?", "mortgage rates"]


def embed(texts: list[str]) -> np.ndarray:
    return np.stack([to_vector(outputs) for outputs in batcher.map(map(to_request, texts))])


def main() -> None:
    questions = sys.argv[1:] or QUESTIONS
    for question, scores in zip(questions, embed(questions) @ embed(NOTES).T, strict=True):
        print(f"{question}\n  {scores.max():.2f}  {NOTES[scores.argmax()]}")


if __name__ == "__main__":
    main()
