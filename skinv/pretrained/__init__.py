"""Turn texts and images into features, with a pretrained Hugging Face model."""

# Saved files name the private classes here.
from ._backbones import _ImageBackbone, _TextBackbone  # noqa: F401
from ._images import ImageEncoder
from ._text import TextEncoder

__all__ = ["ImageEncoder", "TextEncoder"]
