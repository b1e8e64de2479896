"""How large and how deep an input may be. Each limit is well above real use."""

from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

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
#: Bytes in a workbook, or in one row group of Parquet, once it is unpacked.
MAX_UNPACKED = 4 * 2**30
#: How many times larger a zip archive may become when it is unpacked, unless it stays small.
MAX_RATIO, SMALL_ARCHIVE = 200, 64 * 2**20
#: A chunk ends before it holds more characters or rows than this, unless it is one record.
CHUNK_SIZE, CHUNK_ROWS = 2**20, 1000

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit."


def too_large(name: str, line: int) -> InputError:
    return InputError(f"{name} line {line}: a record is longer than the limit of {MAX_RECORD:,} characters.")


def check_archive(name: str, entries: list[ZipInfo], packed: int, most: int = 2**63) -> None:
    """zipfile gives no more of an entry than its stated size, but only deflate is unpacked bit by bit."""
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        raise InputError(f"{name} is packed by another method than deflate. Pack it anew, or unpack it.")
    size = sum(entry.file_size for entry in entries)
    if size > min(most, max(SMALL_ARCHIVE, MAX_RATIO * packed)):
        limit = f"{most:,} bytes" if size > most else f"{MAX_RATIO} times the file's size"
        raise InputError(f"{name} would unpack to {size:,} bytes. The limit is {limit}.")
