from ._label_shift import class_shares

__all__ = ["class_shares"]
