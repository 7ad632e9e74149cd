"""Lists a workbook's sheets without reading their cells."""

import io
import zipfile

from python_calamine import CalamineError, CalamineWorkbook

from evalbook.protocol import limits


def of_workbook(data: bytes) -> list[str]:
    """Empty for a file that is no workbook, or too large a one. Reading it says why."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            # Other kinds of workbook have their cells read as soon as they are opened.
            if size > limits.WORKBOOK_BYTES.most or "xl/workbook.xml" not in archive.namelist():
                return []
        return CalamineWorkbook.from_filelike(io.BytesIO(data)).sheet_names
    except (CalamineError, zipfile.BadZipFile, ValueError):
        return []
