from tests.sql.conftest import lite, native, pg, target

__all__ = ["lite", "native", "pg", "target"]
