import pytest

from logitkit.text import Spelling


@pytest.fixture(autouse=True)
def as_flags(monkeypatch):
    """Messages name options as the command line does. Its tests check Python's spelling."""
    monkeypatch.setattr(Spelling, "as_flags", True)


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file, exactly as given, and return its path."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    """Write a workbook with one sheet per keyword, each a list of rows."""
    import openpyxl

    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write
