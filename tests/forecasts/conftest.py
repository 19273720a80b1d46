from tests.tenants.conftest import shop

__all__ = ["shop"]
