"""Sentence embeddings with MiniLM, for the search and the service beside this file."""

from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import corten

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

settings = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
settings.padding = None
tokenizer = settings.compile()
session = corten.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx"), cache=True)
batcher = corten.Batcher(session, pad={"input_ids": 0, "attention_mask": 0, "token_type_ids": 0})


def to_request(text: str) -> dict[str, Any]:
    tokens = tokenizer.encode(text)
    return {
        "input_ids": [tokens.ids],
        "attention_mask": [tokens.attention_mask],
        "token_type_ids": [tokens.type_ids],
    }


def to_vector(outputs: dict[str, Any]) -> np.ndarray:
    """The answer has this text's own length, so there is no padding to leave out of the mean."""
    mean = outputs["last_hidden_state"][0].mean(axis=0)
    return mean / np.linalg.norm(mean)
