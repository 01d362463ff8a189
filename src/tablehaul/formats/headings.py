"""What the words of a heading say: that it is one, and what kind of number stands under it."""

import re
from collections.abc import Callable, Sequence

from tablehaul.formats.naming import fold, words_of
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
    cliente producto empresa branche line ingredient allergen route habitat drug symptom course
    school teacher student hotel airport airline industry sector series publisher director sport
"""
# Under the first, 1.10 is not 1.1; under the second, it is.
_LABELS = "version ver release revision firmware section chapter clause paragraph code icd wbs"
_IDS = "id key code no nr number ref sku ean upc gtin isbn barcode"
_LISTS = "ids tags list codes keys categories options choices answers roles groups"
_AMOUNTS = """
    price amount cost total sum rate fee tax balance fare salary weight quantity qty rating score
    hours minutes height width length distance size dose value percent g kg m km cm mm eur usd gbp
    preis betrag prix montant precio importe prezzo preco prijs
"""
_BLANKS = {*map(str.lower, PLACEHOLDERS), "unknown", "missing", "tbd", "?", "--"}
_LETTER = re.compile(r"[A-Za-z]\d*")
_IDENTIFIER, _LOWER = re.compile(r"\w+"), re.compile(r"[a-z][a-z\d_]+")
_SNAKE = re.compile(r"\w+_\w+")
_NOT_IN_A_NAME = re.compile(r"[@/\\?!]|\w\.\w|\w{4}\.$|\d{3}")


_endings, _names, _likely_names = (
    frozenset(words_of(t)) for t in (_ENDINGS, _NAMES, _LIKELY_NAMES)
)


def names_a_label(name: str) -> bool:
    *before, last = [word for word in words_of(name) if word not in ("no", "number")] or [""]
    return last in _LABELS.split() and before[-1:] not in (["per"], ["cross"])


def names_an_id(name: str) -> bool:
    return any(word in _IDS.split() for word in words_of(name)[-1:])


def names_a_list(name: str) -> bool:
    return any(word in _LISTS.split() for word in words_of(name)[-1:])


def names_an_amount(name: str) -> bool:
    words = words_of(name)
    return "per" in words or any(word in _AMOUNTS.split() for word in words[-1:])


def stands_for_no_value(cell: str) -> bool:
    return not cell.strip() or cell.strip().lower() in _BLANKS


def _is_among(word: str, known: frozenset[str]) -> bool:
    return word in known or word.removesuffix("s") in known or word.removesuffix("es") in known


def _is_name(cell: str) -> bool:
    words = words_of(cell)
    if not 0 < len(words) < 4 or words == ["no"] or _NOT_IN_A_NAME.search(cell):
        return False
    return _is_among(words[-1], _endings) or all(_is_among(word, _names) for word in words)


def _may_be_name(cell: str) -> bool:
    words = words_of(cell)
    is_known = words and all(_is_among(word, _endings | _names | _likely_names) for word in words)
    return bool(is_known or _is_name(cell) or _LETTER.fullmatch(cell))


def reads_like_names(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    columns = {
        cell.strip(): [
            row[at].strip() for row in below if row[at:] and row[at].strip() not in ("", cell)
        ]
        for at, cell in enumerate(cells)
        if not stands_for_no_value(cell)
    }

    def stands_out(test: Callable[[str], object], cell: str) -> bool:
        """From most of the values under it."""
        return 2 * sum(bool(test(value)) for value in columns[cell]) < max(len(columns[cell]), 1)

    unlike_values = [cell for cell in columns if stands_out(_may_be_name, cell)]
    if any(map(_is_name, unlike_values)) or 2 * sum(map(_may_be_name, unlike_values)) > len(cells):
        return True
    if any(_is_word_over_codes(cell, values) for cell, values in columns.items()):
        return True
    if len(set(map(fold, columns))) < sum(bool(cell.strip()) for cell in cells) or not columns:
        return False
    if all(_is_name(cell) or (_LETTER.fullmatch(cell) and cell.islower()) for cell in columns):
        return True
    # As programs write them, over values that are written otherwise.
    if all(map(_IDENTIFIER.fullmatch, columns)) and any(
        _SNAKE.fullmatch(cell) and stands_out(_SNAKE.fullmatch, cell) for cell in columns
    ):
        return True
    return any(columns.values()) and all(
        _LOWER.fullmatch(cell) and stands_out(_LOWER.fullmatch, cell) for cell in columns
    )


def _is_word_over_codes(cell: str, values: Sequence[str]) -> bool:
    """Such as amounts with a currency, telephone numbers or addresses."""
    has_mark = re.compile(r"[\d@]|://").search
    return bool(values and not has_mark(cell) and all(map(has_mark, values)))
