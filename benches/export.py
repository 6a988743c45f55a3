"""Exports models for the benchmarks. It needs torch, so it has an environment of its own."""

import functools
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from optimum.exporters.onnx import main_export, model_configs

# With `optimum`, which uses PyTorch's older exporter: the model's name, and its task.
TRACED = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "text-classification",
    ),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "feature-extraction"),
    "t5": ("google/flan-t5-small", "text2text-generation-with-past"),
    "smollm": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "ner": ("dslim/bert-base-NER", "token-classification"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
    "resnet50": ("microsoft/resnet-50", "image-classification"),
}
# With the newer exporter: the name, and the opset. Opset 23 has an operator for attention.
CAPTURED = {
    "e5": ("intfloat/e5-small-v2", 20),
    "roberta": ("FacebookAI/roberta-base", 23),
    "dinov2": ("facebook/dinov2-small", 20),
}
# Untrained, which serves for timing: what makes each, and whether the newer exporter writes it.
UNTRAINED = {
    "resnet18": (torchvision.models.get_model, True),
    "mobilenet_v3_large": (torchvision.models.get_model, True),
    "efficientnet_b0": (torchvision.models.get_model, False),
    "mobilenet_v2": (torchvision.models.get_model, False),
    "densenet121": (torchvision.models.get_model, False),
    "shufflenet_v2_x1_0": (torchvision.models.get_model, False),
    "squeezenet1_1": (torchvision.models.get_model, True),
    "regnet_y_800mf": (torchvision.models.get_model, False),
    "convnext_atto": (timm.create_model, True),
    "inception_v3": (timm.create_model, False),
    "ghostnet_100": (timm.create_model, False),
    "hrnet_w18_small": (timm.create_model, False),
}


def mend_optimum() -> None:
    """It keeps `partial` objects in classes, which Python 3.14 binds like methods."""
    for config in vars(model_configs).values():
        normalized = getattr(config, "NORMALIZED_CONFIG_CLASS", None)
        if isinstance(normalized, functools.partial):
            config.NORMALIZED_CONFIG_CLASS = staticmethod(normalized)


def trace(name: str, task: str, folder: Path) -> None:
    main_export(name, folder, task=task, do_validation=False, library_name="transformers")


def capture(name: str, opset: int, folder: Path) -> None:
    model = transformers.AutoModel.from_pretrained(name).eval()
    free = torch.export.Dim.DYNAMIC
    if model.main_input_name == "pixel_values":
        inputs, axes = {"pixel_values": torch.randn(2, 3, 224, 224)}, {0: free}
    else:
        ids = torch.randint(1000, 2000, (2, 9))
        inputs, axes = (
            {"input_ids": ids, "attention_mask": torch.ones_like(ids)},
            {0: free, 1: free},
        )
    folder.mkdir()
    torch.onnx.export(
        model,
        kwargs=inputs,
        f=folder / "model.onnx",
        dynamic_shapes=dict.fromkeys(inputs, axes),
        opset_version=opset,
        external_data=False,
    )


def initialize(name: str, how: tuple[Callable[[str], torch.nn.Module], bool], folder: Path) -> None:
    torch.manual_seed(0)
    create, is_captured = how
    model, pictures = create(name), torch.rand(4, 3, 224, 224) * 2 - 1
    # Without statistics for its norms, an untrained model's values fade to nothing.
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([pictures], model)
    free = {0: "batch", 2: "height", 3: "width"}
    axes = {"dynamic_shapes": (free,)} if is_captured else {"dynamic_axes": {"pixel_values": free}}
    folder.mkdir()
    torch.onnx.export(
        model.eval(),
        (pictures,),
        folder / "model.onnx",
        input_names=["pixel_values"],
        dynamo=is_captured,
        external_data=False,
        **axes,
    )


def main(root: Path) -> None:
    mend_optimum()
    root.mkdir(parents=True, exist_ok=True)
    untrained = {name: (name, how) for name, how in UNTRAINED.items()}
    for export, models in ((trace, TRACED), (capture, CAPTURED), (initialize, untrained)):
        for short, (name, how) in models.items():
            if not (root / short).exists():
                unfinished = root / "unfinished"
                shutil.rmtree(unfinished, ignore_errors=True)
                export(name, how, unfinished)
                unfinished.rename(root / short)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
