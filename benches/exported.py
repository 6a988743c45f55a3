"""The models that are timed, and inputs for them. `export.py` makes most of the files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import peer
import real_models

FOLDER = real_models.CACHE / "exports"
Inputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    file: str
    """Within `FOLDER`, or the name of one of `real_models`."""
    rows: int = 1
    length: int = 0
    """Tokens, or samples of sound."""
    past: int = 0
    """Tokens in a decoder's cache."""
    prefill: str = ""
    """The file that fills that cache, if it is another."""
    picture: tuple[int, int] = (224, 224)

    @property
    def most_error(self) -> float:
        """Past this, a default session is wrong. Untrained, Inception magnifies rounding."""
        return 2e-4 if self.file.startswith("inception") else 1e-4

    @property
    def path(self) -> Path:
        return FOLDER / self.file if "/" in self.file else real_models.path(self.file)

    def inputs(self) -> Inputs:
        if self.file.startswith("Piper"):
            return real_models.phonemes(self.length)
        if self.file in real_models.IN_WHEELS:
            return real_models.inputs(self.file)
        rng = np.random.default_rng(0)
        graph = onnx.load(self.path, load_external_data=False).graph
        whole = (self.rows, self.past + self.length)
        fixed = {
            "input_ids": real_models.tokens(self.length, self.rows)["input_ids"],
            "attention_mask": np.ones(whole, np.int64),
            "token_type_ids": np.zeros(whole, np.int64),
            "position_ids": np.tile(np.arange(whole[1]), (self.rows, 1))[:, self.past :],
        }
        noisy = {
            "pixel_values": (3, *self.picture),
            "input_features": (80, 3000),
            "encoder_hidden_states": (1500, 384),
            "input_values": (self.length,),
        }
        inputs = {}
        for end in graph.input:
            dims = end.type.tensor_type.shape.dim
            shape = noisy.get(end.name) or [dim.dim_value for dim in dims[1:]]
            noise = rng.uniform(-1, 1, (self.rows, *shape)).astype(np.float32)
            inputs[end.name] = fixed.get(end.name, noise)
        if self.past:
            prompt = Case(self.prefill or self.file, self.rows, self.past)
            for name, cache in peer.outputs(prompt.path, prompt.inputs()).items():
                if (name := name.replace("present", "past_key_values")) in inputs:
                    inputs[name] = cache
        return inputs


TARGETED = {
    "MiniLM, 1 x 16": Case("MiniLM", 1, 16),
    "MiniLM, 1 x 128": Case("MiniLM", 1, 128),
    "MiniLM, 8 x 256": Case("MiniLM", 8, 256),
    "DistilBERT, 1 x 64": Case("distilbert/model.onnx", 1, 64),
    "ViT-B/16": Case("vit/model.onnx"),
    "Whisper tiny's encoder": Case("whisper/encoder_model.onnx"),
}
DECODING = Case("distilgpt2/model.onnx", 1, 1, past=64)
# The kernels were not tuned on these.
OTHERS = {
    "MPNet, 3 x 77": Case("mpnet/model.onnx", 3, 77),
    "BERT for entities, 1 x 23": Case("ner/model.onnx", 1, 23),
    "Flan-T5 small's encoder, 2 x 100": Case("t5/encoder_model.onnx", 2, 100),
    "wav2vec 2.0, 3 s": Case("wav2vec2/model.onnx", 1, 48_000),
    "SmolLM2 135M, a prompt of 200": Case("smollm/model.onnx", 1, 200),
    "SmolLM2 135M, a step": Case("smollm/model.onnx", 1, 1, past=200),
    "Whisper tiny's decoder, a step": Case(
        "whisper/decoder_with_past_model.onnx", 1, 1, 20, "whisper/decoder_model.onnx"
    ),
    "E5 small, new exporter, 5 x 41": Case("e5/model.onnx", 5, 41),
    "RoBERTa, opset 23, 1 x 300": Case("roberta/model.onnx", 1, 300),
    "DINOv2 small, new exporter": Case("dinov2/model.onnx"),
}

CONVOLUTIONAL = {
    **{name: Case(name) for name in real_models.IN_WHEELS if "OCR" in name},
    "ResNet-18": Case("resnet18/model.onnx"),
    "ResNet-50": Case("resnet50/model.onnx"),
    "MobileNetV3": Case("mobilenet_v3_large/model.onnx"),
    "Piper, 60 phonemes": Case("Piper", length=60),
    "silero": Case("silero"),
    "magika": Case("magika"),
}
OTHER_NETWORKS = {
    f"{name}, {rows} x {height} x {width}": Case(
        f"{folder}/model.onnx", rows, picture=(height, width)
    )
    for name, folder in {
        "EfficientNet-B0": "efficientnet_b0",
        "MobileNetV2": "mobilenet_v2",
        "DenseNet-121": "densenet121",
        "ShuffleNetV2": "shufflenet_v2_x1_0",
        "SqueezeNet": "squeezenet1_1",
        "RegNetY-800MF": "regnet_y_800mf",
        "ConvNeXt Atto": "convnext_atto",
        "Inception v3": "inception_v3",
        "GhostNet": "ghostnet_100",
        "HRNet-W18 small": "hrnet_w18_small",
    }.items()
    # HRNet adds maps of several scales, so its sizes are multiples of 32.
    for rows, height, width in [(1, 224, 224), (8, 96, 160) if "HR" in name else (8, 97, 141)]
} | {"Piper, another voice, 7 phonemes": Case("Piper high", length=7)}
