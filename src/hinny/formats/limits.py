"""How large and how deep an input may be. Each limit is well above real use."""

from hinny.model.errors import InputError

#: Characters in one record.
MAX_RECORD = 16 * 2**20
#: Lines in one record of delimited text.
MAX_RECORD_LINES = 500_000
#: Elements in one record of XML.
MAX_RECORD_ELEMENTS = 1_000_000
#: Columns in a table.
MAX_COLUMNS = 100_000
#: Levels of nesting in JSON and XML.
MAX_DEPTH = 100
#: Bytes in a workbook once it is unpacked.
MAX_WORKBOOK = 4 * 2**30
#: How many times larger than its file a large workbook may become when it is unpacked.
MAX_WORKBOOK_RATIO = 200

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit."


def too_large(name: str, line: int) -> InputError:
    return InputError(
        f"{name} line {line}: a record is longer than {MAX_RECORD:,} characters, which is the limit."
    )
