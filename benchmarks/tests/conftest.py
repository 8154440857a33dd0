from tests.conftest import portrait, portrait_path, tiny

__all__ = ["portrait", "portrait_path", "tiny"]
