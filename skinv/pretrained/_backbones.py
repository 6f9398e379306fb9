"""Backbones: pretrained models as torch modules, from a tensor to rows of features.

An encoder's `backbone` method returns one for `InvariantNetClassifier` to fine-tune,
and `ImageEncoder` also embeds through one. A pickled network holds its backbone, so the
names of a backbone's attributes are part of the saved format. `StableNameMixin` lets a
saved file find these classes even if they move to another module.
"""

from collections.abc import Mapping
from inspect import signature
from numbers import Integral
from typing import Any

import torch
from sklearn.utils import check_scalar
from torch import Tensor, nn

from .._core._persistence import StableNameMixin

# The id that pads a row of tokens. A tokenizer's own padding id won't do, because some
# tokenizers also use that id to mark the end of a text.
PADDING = -1
# The number of rows in one forward pass of a prediction. The limit keeps the layers'
# activations from taking too much memory.
_PREDICTION_BATCH_SIZE = 64


class _Backbone(StableNameMixin, nn.Module):
    """Wraps `model`, which comes from transformers or from sentence-transformers."""

    model: Any

    def forward(self, X: Tensor) -> Tensor:
        """Return the rows' embeddings, with the shape (rows, features)."""
        # In training all activations are kept, so smaller batches would save nothing.
        batches = [X] if torch.is_grad_enabled() else X.split(_PREDICTION_BATCH_SIZE)
        return torch.cat([self._features(batch) for batch in batches])

    def _features(self, X: Tensor) -> Tensor:
        """Run the model on one batch. Each subclass implements this method."""
        raise NotImplementedError


class _TextBackbone(_Backbone):
    """Maps token ids of the shape (rows, tokens), padded with `PADDING`, to embeddings.

    Attributes
    ----------
    model : SentenceTransformer
    about_prompt : mapping
        Further inputs to the model. Some models put a fixed prompt before every text.
        For those, this mapping holds the prompt's length, so that the model can leave
        the prompt out when it averages over the tokens.
    width : int or None
        How many of the embedding's features to keep. None keeps all.
    """

    # These defaults apply to a backbone that was pickled without the two attributes.
    about_prompt: Mapping[str, int] = {}
    width: int | None = None

    def __init__(self, model: Any, about_prompt: Mapping[str, int], width: int | None):
        super().__init__()
        self.model = model
        self.about_prompt = about_prompt
        self.width = width

    def _features(self, X: Tensor) -> Tensor:
        """Return the model's sentence embedding of each row of token ids."""
        # Drop the columns that are padding in every row.
        longest = int((X != PADDING).sum(dim=1).max())
        X = X[:, : max(1, longest)]
        inputs = {
            "input_ids": X.clamp(min=0),  # any valid id will do where it is masked
            "attention_mask": (X != PADDING).long(),
            **self.about_prompt,
        }
        embeddings = self.model(inputs)["sentence_embedding"]
        return embeddings[:, : self.width]


class _ImageBackbone(_Backbone):
    """Maps pixels of the shape (rows, 3, height, width) to embeddings.

    Attributes
    ----------
    model : transformers.PreTrainedModel
    has_pooler : bool
        False if the model's pooling layer has no trained weights, and can't be used.
    """

    def __init__(self, model: Any, has_pooler: bool):
        super().__init__()
        self.model = model
        self.has_pooler = has_pooler

    def _features(self, X: Tensor) -> Tensor:
        """Return the model's pooled output, or else pool its last hidden layer."""
        # A model of both texts and images, such as CLIP, has a method for each.
        run = getattr(self.model, "get_image_features", self.model.forward)
        options = {}
        if "interpolate_pos_encoding" in signature(run).parameters:
            options["interpolate_pos_encoding"] = True  # allows images of other sizes
        output = run(pixel_values=X, **options)
        if self.has_pooler and output.get("pooler_output") is not None:
            return output["pooler_output"].flatten(1)
        states = output["last_hidden_state"]
        if states.ndim == 3:  # a transformer: take its first token, the class token
            return states[:, 0]
        return states.mean(dim=(2, 3))  # a convolutional network: average over pixels


def unfreeze_last_blocks(backbone: _Backbone, n_blocks: int) -> nn.Module:
    """Freeze all weights but those of the last blocks and of the layers after them.

    Models name their blocks in many ways, so the blocks are taken to be the entries of
    the `ModuleList` with the most weights. The backbone is changed in place, and
    returned.
    """
    # Of a model for both texts and images, only the image half is trained.
    model = getattr(backbone.model, "vision_model", backbone.model)
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    blocks = max(lists, key=_count_weights)
    check_scalar(n_blocks, "n_blocks", Integral, min_val=0, max_val=len(blocks))
    backbone.requires_grad_(False)
    if n_blocks == 0:
        return backbone

    # A model lists its weights in the order in which its layers were defined.
    first_trainable = next(blocks[-n_blocks].parameters())
    is_trainable = False
    for weight in model.parameters():
        if weight is first_trainable:
            is_trainable = True
        weight.requires_grad_(is_trainable)
    return backbone


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
