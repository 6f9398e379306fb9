"""Turn texts and images into features, with a pretrained Hugging Face model."""

from ._images import ImageEncoder
from ._text import TextEncoder

__all__ = ["ImageEncoder", "TextEncoder"]
