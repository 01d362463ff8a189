"""A file's bytes as text."""

import codecs
import re
from collections.abc import Iterator

from tablehaul.errors import DataError
from tablehaul.formats.base import Input

BLOCK_BYTES = 4 << 20
_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}
_CODE_PAGES = [
    *(f"cp{number}" for number in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 874, 850, 866)),
    *("mac-roman", "iso8859-2", "koi8-r", "cp932", "cp949", "gb18030", "big5"),
]
_UTF8_LETTER = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80|^\xef\xbb\xbf")
_ONLY_LETTERS = bytes(n if n > 127 or chr(n).isalpha() else ord(" ") for n in range(256))
# With these, a few French or Spanish names pass, and a few Polish or Czech ones do not.
_LEAST_SHARE, _NOISE = 0.7, 0.012


def utf8_blocks(file: Input) -> Iterator[bytes]:
    """Each ends with a whole character. The encoding is told from the first that is not ASCII."""
    encoding, decoder, offset = file.settings.encoding, None, 0
    while block := file.stream.read(BLOCK_BYTES):
        if decoder is None and (encoding or not block.isascii()):
            block += file.stream.read(BLOCK_BYTES)  # the first such byte may be a block's last
            encoding = encoding or _encoding_of(block, file)
            decoder = codecs.getincrementaldecoder(encoding)()
        size = len(block)
        if decoder is not None:
            try:
                text = decoder.decode(block)
            except UnicodeError as error:
                at = offset + getattr(error, "start", 0)
                raise DataError(f"byte {at:,} is not {encoding} text; set `encoding`") from None
            block = (text if offset else text.removeprefix("\ufeff")).encode()
        offset += size
        yield block
    if decoder is not None and decoder.getstate()[0]:
        raise DataError(
            "it ends in the middle of a character, so it is cut short; or set `encoding`"
        )


def _encoding_of(sample: bytes, file: Input) -> str:
    encoding = next((name for mark, name in _MARKS.items() if sample.startswith(mark)), "utf-8")
    try:
        # A last byte alone, as in a file that ends with é, would pass for a character's start.
        is_unicode = not codecs.getincrementaldecoder(encoding)().decode(sample).isascii()
    except UnicodeError:
        is_unicode = False
    if encoding == "utf-8" and not is_unicode:
        _refuse_other_code_pages(sample)
        encoding = "cp1252"
        file.notes.append(
            "it is not UTF-8, and was read as Windows-1252; for any other, set `encoding`"
        )
    file.found["encoding"] = encoding
    return encoding


def _refuse_other_code_pages(sample: bytes) -> None:
    """Nearly any bytes pass for Windows-1252, so its words have to be about as likely as any."""
    from chardet import detect_all  # few files need it

    if _UTF8_LETTER.search(sample):
        raise DataError("it is not UTF-8, UTF-16 or Windows-1252 text; set `encoding` or `format`")
    words = dict.fromkeys(sample.translate(_ONLY_LETTERS).split())
    telling = b" ".join(word for word in words if len(word) > 1 and not word.isascii())
    if not telling:
        return
    guesses = detect_all(telling, ignore_threshold=True, include_encodings=_CODE_PAGES)
    western = telling.decode("cp1252", "replace")
    alike = (g for g in guesses if telling.decode(g["encoding"] or "ascii", "replace") == western)
    least = guesses[0]["confidence"] * _LEAST_SHARE
    if least - max((guess["confidence"] for guess in alike), default=0) > _NOISE:
        likely = [str(guess["encoding"]) for guess in guesses if guess["confidence"] >= least]
        raise DataError(
            f"it is not UTF-8, and reads more like {' or '.join(likely[:3])} than Windows-1252; "
            "set `encoding`, and check the text with `preview`"
        )
