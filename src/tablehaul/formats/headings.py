"""Whether a row of only text reads like the names of columns. A row in doubt is no header."""

import re
from collections.abc import Callable, Sequence

from tablehaul.formats.naming import words_of
from tablehaul.spelling.survey import PLACEHOLDERS

# Words that are hardly ever a value, alone or at the end of one such as "Product Code".
_ENDINGS = """
    name id code key value type status description desc email mail url uri address category label
    title text comment note remark number no nr num date sku uuid guid path phone column col field
    identifier reference ref amount price quantity qty
"""
_NAMES = """
    firstname lastname surname fullname forename nickname username filename hostname login password
    city town country county province region state street zip zipcode postcode location continent
    telephone mobile fax website link domain host ip department language locale currency timezone
    gender sex nationality occupation role color colour size unit tag subject message body content
    summary question answer word term definition translation val txt str string day month year time
    timestamp created updated version sentence abbreviation symbol ticker isbn iban foo bar
    vorname nachname familienname ort stadt wohnort land strasse adresse anschrift plz bezeichnung
    beschreibung bemerkung kommentar kategorie wert schlussel nummer abteilung farbe sprache titel
    typ datum telefon prenom nom ville pays rue libelle valeur cle categorie commentaire couleur
    nombre apellido apellidos ciudad pais direccion descripcion codigo correo categoria valor tipo
    nome cognome citta paese indirizzo descrizione codice sobrenome cidade endereco descricao
    naam voornaam achternaam plaats woonplaats adres omschrijving navn namn fornavn etternavn nimi
    imie nazwisko nazwa miasto kraj opis jmeno prijmeni nazev mesto popis nev varos isim soyad sehir
    имя фамилия название город страна адрес описание код όνομα πόλη
    名前 氏名 名称 住所 都市 姓名 名字 城市 地址 이름 주소
"""
# These can be values too, so it takes most of a row.
_LIKELY_NAMES = """
    customer client user owner manager agent author artist employee supplier vendor contact person
    company organization organisation team group class product item article brand model project
    account source target destination origin parent child from to first last start end home work
    job position level grade priority result reason action event task topic genre album song book
    movie file folder table data info detail input output method channel store shop office site area
    district capital species animal fruit food make kind kunde firma produkt artikel produit societe
    cliente producto empresa
"""
_BLANKS = {*map(str.lower, PLACEHOLDERS), "unknown", "missing", "tbd", "?", "--"}
_LETTER = re.compile(r"[A-Za-z]\d*")
_STYLES = (re.compile(r"[a-z][a-z\d_]+"), re.compile(r"[A-Z][A-Z\d_]+"))


_endings, _names, _likely_names = (
    frozenset(words_of(t)) for t in (_ENDINGS, _NAMES, _LIKELY_NAMES)
)


def stands_for_no_value(cell: str) -> bool:
    return not cell.strip() or cell.strip().lower() in _BLANKS


def _is_among(word: str, known: frozenset[str]) -> bool:
    return word in known or word.removesuffix("s") in known or word.removesuffix("es") in known


def _is_name(cell: str) -> bool:
    words = words_of(cell)
    if not 0 < len(words) < 4 or words == ["no"] or re.search(r"[@/\\]|\w\.\w|\d{3}", cell):
        return False
    return _is_among(words[-1], _endings) or all(_is_among(word, _names) for word in words)


def _may_be_name(cell: str) -> bool:
    words = words_of(cell)
    is_known = words and all(_is_among(word, _likely_names | _names) for word in words)
    return bool(is_known or _LETTER.fullmatch(cell))


def reads_like_names(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    columns = [
        (cell.strip(), [row[at].strip() for row in below if at < len(row) and row[at].strip()])
        for at, cell in enumerate(cells)
        if not stands_for_no_value(cell)
    ]

    def count(test: Callable[[str], object]) -> int:
        """The cells that pass, unlike most of the values under them."""
        return sum(
            bool(test(cell))
            and 2 * sum(bool(test(value)) for value in values) < max(len(values), 1)
            for cell, values in columns
        )

    if count(_is_name) or 2 * count(_may_be_name) > len(cells):
        return True
    if columns and all(_LETTER.fullmatch(cell) and cell.islower() for cell, _ in columns):
        return True
    if any(_is_word_over_codes(cell, values) for cell, values in columns):
        return True
    # As programs write them: all in one case, over rows that are not.
    values = [value for _, column in columns for value in column]
    return len(columns) == len(cells) and any(
        all(style.fullmatch(cell) for cell, _ in columns)
        and (len(columns) > 1 or "_" in cells[0] or cells[0].islower())
        and any(count(test) for test in (style.fullmatch, lambda text: "_" in text))
        and (values or "_" in "".join(cells))
        for style in _STYLES
    )


def _is_word_over_codes(cell: str, values: Sequence[str]) -> bool:
    """Such as amounts with a currency, telephone numbers or addresses."""
    has_mark = re.compile(r"[\d@]|://").search
    return bool(values and not has_mark(cell) and all(map(has_mark, values)))
