"""Pretrained models as torch modules from one tensor to one row of features."""

from collections.abc import Mapping
from inspect import signature
from numbers import Integral
from typing import Any

import torch
from sklearn.utils import check_scalar
from torch import Tensor, nn

from .._core._persistence import StableNameMixin

# No token has this id, whereas a tokenizer's own padding may also end a text.
PADDING = -1
_PREDICTED_AT_ONCE = 64


class _Backbone(StableNameMixin, nn.Module):
    def forward(self, X: Tensor) -> Tensor:
        # Without a gradient to keep, small parts bound the memory.
        parts = [X] if torch.is_grad_enabled() else X.split(_PREDICTED_AT_ONCE)
        return torch.cat([self._features(part) for part in parts])

    def _features(self, X: Tensor) -> Tensor:
        raise NotImplementedError


class _TextBackbone(_Backbone):
    # What the model's pooling needs to leave a prompt out, and the features to keep.
    about_prompt: Mapping[str, Any] = {}
    width: int | None = None

    def __init__(self, model: Any, prompt: str | None):
        super().__init__()
        self.model, self.width = model, model.truncate_dim
        tokens = model.preprocess([""], prompt=prompt)
        self.about_prompt = {k: v for k, v in tokens.items() if k == "prompt_length"}

    def _features(self, X: Tensor) -> Tensor:
        X = X[:, : max(1, int((X != PADDING).sum(dim=1).max()))]
        inputs = {"input_ids": X.clamp(min=0), "attention_mask": (X != PADDING).long()}
        return self.model({**inputs, **self.about_prompt})["sentence_embedding"][
            :, : self.width
        ]


class _ImageBackbone(_Backbone):
    def __init__(self, model: Any, has_pooler: bool):
        super().__init__()
        self.model, self.has_pooler = model, has_pooler

    def _features(self, X: Tensor) -> Tensor:
        # A model of both texts and images, such as CLIP, has a method for each.
        run = getattr(self.model, "get_image_features", self.model.forward)
        resizes = {"interpolate_pos_encoding": True}
        options = {k: v for k, v in resizes.items() if k in signature(run).parameters}
        output = run(pixel_values=X, **options)
        if self.has_pooler and output.get("pooler_output") is not None:
            return output["pooler_output"].flatten(1)
        states = output["last_hidden_state"]
        return states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))


def thaw_last_blocks(network: Any, n_blocks: int) -> nn.Module:
    """Freeze all but the last blocks of the largest stack, and what follows them."""
    model = getattr(network.model, "vision_model", network.model)
    stacks = [part for part in model.modules() if isinstance(part, nn.ModuleList)]
    blocks = max(stacks, key=lambda stack: sum(w.numel() for w in stack.parameters()))
    check_scalar(n_blocks, "n_blocks", Integral, min_val=0, max_val=len(blocks))
    network.requires_grad_(False)
    first = next(blocks[-n_blocks].parameters()) if n_blocks else None
    is_thawed = False
    for weight in model.parameters():
        is_thawed = is_thawed or weight is first
        weight.requires_grad_(is_thawed)
    return network
