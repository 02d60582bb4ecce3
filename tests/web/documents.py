"""Documents for tests to read."""

import io

import pypdf
from pypdf.annotations import Link
from pypdf.generic import DictionaryObject, NameObject, StreamObject, TextStringObject

from hermes_gateway.tools.documents import worker


def read(body, *arguments):
    """Do in this process what the worker does, which is quicker."""
    return worker.read(io.BytesIO(body), *arguments)


def _names(**entries):
    return DictionaryObject(
        {NameObject(f"/{key}"): NameObject(it) if type(it) is str else it for key, it in entries.items()}
    )


def pdf(*pages, password=None, owner_password=None, link="", typed=""):
    """Return a PDF with a page for each text. An empty text gives a page that holds only a picture."""
    writer = pypdf.PdfWriter()
    writer.add_metadata({"/Title": "Field report"})
    fonts = _names(
        Font=_names(
            F1=_names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica", Encoding="/WinAnsiEncoding")
        )
    )
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), StreamObject()
        lines = " ".join(f"({line}) '" for line in text.splitlines())
        drawing = f"BT /F1 10 Tf 12 TL 20 780 Td {lines} ET" if text else "BI /W 1 /H 1 /BPC 8 /CS /G ID x EI"
        stream.set_data(drawing.encode("cp1252"))
        page.update(_names(Resources=fonts))
        page.replace_contents(stream)
    if link:
        writer.add_annotation(0, Link(rect=(20, 760, 200, 780), url=link))
    if typed:
        field = Link(rect=(20, 100, 300, 120), url="-")
        del field["/A"]
        texts = {"T": "name", "V": typed, "DA": "/F1 10 Tf 0 g"}
        field.update(
            _names(Subtype="/Widget", FT="/Tx", **{k: TextStringObject(v) for k, v in texts.items()})
        )
        writer.add_annotation(0, field)
        writer.root_object.update(_names(AcroForm=_names(Fields=writer.pages[0]["/Annots"], DR=fonts)))
    if password or owner_password:
        writer.encrypt(password or "", owner_password, algorithm="AES-128")
    return saved(writer.write)


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()
