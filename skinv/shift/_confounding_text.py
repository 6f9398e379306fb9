from ._confounding import describe_confounding

__all__ = ["describe_confounding"]
