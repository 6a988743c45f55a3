"""Knows only `onnxruntime`. For each line of its input, prints a pass's time and answers."""

import json
import logging
import os
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Pass = Callable[[], list[str]]


def rapidocr() -> Pass:
    """Reads a page of print."""
    import cv2
    import rapidocr

    page, reader = np.full((480, 800, 3), 245, np.uint8), rapidocr.RapidOCR()
    for place, line in enumerate(textwrap.wrap(" ".join(json.__doc__.split()), 48)[:10]):
        cv2.putText(page, line, (20, 45 + 44 * place), 0, 0.8, (30, 30, 30), 2, cv2.LINE_AA)
    return lambda: [*reader(page).txts]


def magika() -> Pass:
    """Names the kinds of some of Python's own files."""
    import magika

    files = [it for it in sorted(Path(os.__file__).parent.glob("[c-p]*/*")) if it.is_file()]
    detector = magika.Magika()
    return lambda: [it.output.label for it in detector.identify_paths(files[:: len(files) // 40])]


def main(program: str) -> None:
    untimed, spent = onnxruntime.InferenceSession.run, []

    def run(*arguments: Any, **named: Any) -> Any:
        start = time.perf_counter()
        outputs = untimed(*arguments, **named)
        spent.append(time.perf_counter() - start)
        return outputs

    logging.disable(logging.INFO)
    onnxruntime.InferenceSession.run = run
    one_pass = {"rapidocr": rapidocr, "magika": magika}[program]()
    for _ in sys.stdin:
        spent.clear()
        answers = one_pass()
        print(json.dumps([sum(spent), answers]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
