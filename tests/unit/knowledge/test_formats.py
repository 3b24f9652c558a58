"""PDF, Word and HTML, and how any document is cut into passages.

files/ holds one handbook, written for these tests: from pandoc, from groff and Ghostscript, and encrypted by qpdf.
"""

import shutil
import threading
import zipfile
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import ToolError
from taskyard.testing import open_agent
from taskyard_knowledge.documents import library
from taskyard_knowledge.documents.html import read_html
from taskyard_knowledge.documents.passages import Block, split
from taskyard_knowledge.documents.pdf import read_pdf
from taskyard_knowledge.documents.text import blocks_of
from taskyard_knowledge.documents.word import read_word
from taskyard_knowledge.embedder import Embedder

FILES = Path(__file__).parent / "files"
PICTURE = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def lines(*texts):
    return "BT /F 10 Tf 12 TL 50 750 Td " + " T* ".join(f"({text}) Tj" for text in texts) + " ET"


def pdf(path, *pages, field=""):
    """A PDF with these content streams. `field` is the inside of a text field on each page."""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{'/AcroForm<</Fields[3 0 R]>>' * bool(field)}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(f'{4 + 2 * n} 0 R' for n in range(len(pages)))}]>>",
        f"<</Subtype/Widget/FT/Tx/Rect[0 0 90 20]{field}>>",
    ]
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for page in pages:
        more = f"/Contents {len(objects) + 2} 0 R{'/Annots[3 0 R]' * bool(field)}"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{font}{more}>>")
        objects.append(f"<</Length {len(page)}>>stream\n{page}\nendstream")
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n")
    return path


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def docx(path, body, **parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("word/document.xml", f"<w:document {NAMESPACES}><w:body>{body}</w:body></w:document>")
        for name, inside in parts.items():
            package.writestr(f"word/{name}.xml", f"<w:part {NAMESPACES}>{inside}</w:part>")
    return path


def page(tmp_path, markup):
    (tmp_path / "a.html").write_bytes(markup.encode() if isinstance(markup, str) else markup)
    return read_html(tmp_path / "a.html")


def read(document):
    return [(each.heading or each.page, each.text) for each in split(document.blocks)]


async def test_each_format_is_found_in_its_place_and_what_is_not_read_is_named(by_keywords, folder):
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    pdf(folder / "manual.PDF", lines("Cover"), PICTURE, lines("Keep a long-", "term log of the walrus."))
    pdf(folder / "scan.pdf", PICTURE)
    (folder / "page.htm").write_text("<h2>Mooring</h2><p>Use two lines for a narwhal.")
    (folder / "polish.txt").write_bytes("Zażółć gęślą".encode("cp1250"))
    (folder / "cut.pdf").write_bytes((FILES / "ghostscript.pdf").read_bytes()[:900])
    (folder / "cut.docx").write_bytes((FILES / "pandoc.docx").read_bytes()[:900])
    for name in ("old.doc", "locked.docx", "~$pandoc.docx"):
        (folder / name).write_bytes(b"\xd0\xcf\x11\xe0" + bytes(500))
    docx(folder / "bomb.docx", " " * 33 * 1024**2)
    with (folder / "huge.html").open("wb") as huge:
        huge.truncate(17 * 1024**2)
    for number in range(12):
        (folder / f"a{number}.png").touch()

    async with open_agent(by_keywords) as call:

        async def places(query):
            return {each["place"] for each in (await call("doc-search", {"query": query}))["passages"]}

        assert await places("narwhal") == {"page.htm, Mooring"}
        assert await places("catamarans") == {"pandoc.docx, Moorings", "ghostscript.pdf, page 1"}
        assert "manual.PDF, page 3" in await places("long-term") & await places("longterm")
        assert "tracked changes" in (await call("doc-search", {"query": "fifty"}))["notice"]
        output = await call("doc-search", {"query": "walrus"})

    assert [(each["file"], each["page"]) for each in output["passages"]] == [("manual.PDF", 3)]
    assert "manual.PDF: Page 2 has little or no text" in output["notice"]
    assert "polish.txt: It is not UTF-8, so it was taken for Windows-1252." in output["notice"]
    assert "tracked changes" not in output["notice"]
    for told in (
        "scan.pdf: It has no text",
        "password.pdf: It is encrypted",
        "cut.pdf: It is damaged",
        "cut.docx: It is damaged",
        "locked.docx: It has a password",
        "old.doc: This kind of file is not read. Save it as .docx.",
        "bomb.docx: Unpacked, and without pictures, it is over 32 MiB.",
        "huge.html: It is over 16 MiB.",
    ):
        assert told in output["skipped"]
    assert "~$" not in output["skipped"]


def test_a_slow_file_holds_up_no_search_and_each_file_is_read_once(by_keywords, folder, monkeypatch):
    reached, release, asked, real = threading.Event(), threading.Event(), [], library.read

    def slowly(file, process):
        asked.append(file.name)
        if file.name == "slow.md":
            reached.set()
            release.wait()
        return real(file, process)

    monkeypatch.setattr(library, "read", slowly)
    (folder / "quick.md").write_text("one")
    (folder / "slow.md").write_text("two two")
    documents = library.Documents(folder, Embedder())

    early = documents.current(60, reached)
    release.set()
    assert (list(early.contents), early.notices([])) == (["quick.md"], ["Still being read, and not searched: slow.md."])
    (folder / "new.md").write_text("three")
    assert len(documents.current(60).passages) == 3
    assert asked == ["quick.md", "slow.md", "new.md"]


def test_a_file_that_found_no_room_is_read_once_there_is(by_keywords, folder, monkeypatch):
    monkeypatch.setattr(library, "_MAX_PASSAGES", 3)
    (folder / "a.md").write_text("one\n\ntwo\n\nthree")
    (folder / "b.md").write_text("four")
    documents = library.Documents(folder, Embedder())

    assert documents.current(60).skipped == {"a.md": "With it, the folder has over 3 passages."}
    (folder / "b.md").unlink()
    assert len(documents.current(60).passages) == 3


def test_a_typeset_pdf_reads_as_its_sentences():
    text = " ".join(text for _, text in read(read_pdf(FILES / "ghostscript.pdf")))

    assert "Responsibility for extraordinarily complicated administrative documentation remains with the" in text
    assert "holds 10^6 records and 25 m^2 of charts" in text
    assert "berths are allocated" in text
    assert "North 12 m 1,200.50\nSouth 900" in text


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        (["a certifi-", "cate."], "a certificate."),
        (["a well-known and well-", "known tune."], "a well-known and well-known tune."),
        (["see IS-", "4443."], "see IS-4443."),
        (["pages 10-", "20."], "pages 10-20."),
        (["the Anglo-", "Saxon."], "the Anglo-Saxon."),
    ],
)
def test_a_word_that_a_line_breaks_is_joined(tmp_path, broken, whole):
    assert read(read_pdf(pdf(tmp_path / "a.pdf", lines(*broken)))) == [(1, whole)]


def test_a_pdf_names_scanned_pages_but_not_blank_ones_and_gives_its_forms_values(tmp_path):
    stamped = f"{PICTURE} {lines('Scanned on Monday')}"
    assert (
        read_pdf(pdf(tmp_path / "a.pdf", lines("Text"), "", PICTURE, stamped)).gaps[0].startswith("Pages 3 to 4 have")
    )
    assert read(read_pdf(pdf(tmp_path / "b.pdf", "", field="/T(Name)/V(Ada)"))) == [(1, "Name: Ada")]
    with pytest.raises(ToolError, match="over 2,000 pages"):
        read_pdf(pdf(tmp_path / "c.pdf", *[""] * 2_001))


def test_word_as_pandoc_writes_it():
    document = read_word(FILES / "pandoc.docx")

    assert ("Prices", "| Berth | Length | Price |\n| North | 12 m | 1,200.50 |\n| South |  | 900 |") in read(document)
    assert ("Moorings", "[1] Catamarans are exempt until 2031.") in read(document)
    assert any("The fee is fifty euros, ~~sixty~~ in Québec." in text for _, text in read(document))
    assert document.gaps == ["Its equations are not read."]


@pytest.mark.parametrize(
    ("inside", "text"),
    [
        (f"{run('Pay ')}<w:del>{run('40')}</w:del><w:ins>{run('50')}</w:ins>", "Pay 50"),
        (f"<w:moveFrom>{run('a')}</w:moveFrom>{run('b')}<w:moveTo>{run('a')}</w:moveTo>", "ba"),
        (f"<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>{run('one ')}</w:p><w:p>{run('line')}", "one line"),
        (run("shown") + run(" secret", "<w:vanish/>") + run(" too", '<w:vanish w:val="0"/>'), "shown too"),
        (f'{run("Due ")}<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>', "Due 1 May"),
        (f"<w:r><w:instrText>PAGE</w:instrText></w:r><w:sdt><w:sdtContent>{run('x')}</w:sdtContent></w:sdt>", "x"),
        (f'{run("end")}<w:r><w:br w:type="page"/></w:r>{run("start")}', "end\nstart"),
        (run("a &lt;b&gt; &amp; c"), "a <b> & c"),
        (
            f"{run('Text')}<w:r><mc:AlternateContent>"
            + "".join(
                f"<mc:{tag}><w:pict><w:txbxContent><w:p>{run('Box')}</w:p></w:txbxContent></w:pict></mc:{tag}>"
                for tag in ("Choice", "Fallback")
            )
            + "</mc:AlternateContent></w:r>",
            "Text\nBox",
        ),
    ],
)
def test_word_is_read_as_it_shows(tmp_path, inside, text):
    assert read(read_word(docx(tmp_path / "a.docx", f"<w:p>{inside}</w:p>"))) == [(None, text)]


def test_words_headings_are_known_by_their_level_in_any_language(tmp_path):
    styles = (
        '<w:style w:styleId="berschrift1"><w:name w:val="heading 1"/></w:style>'
        '<w:style w:styleId="Own"><w:basedOn w:val="berschrift1"/></w:style>'
        '<w:style w:styleId="Verzeichnis1"><w:name w:val="toc 1"/><w:basedOn w:val="Verzeichnis1"/></w:style>'
    )
    marks = ['<w:pStyle w:val="Verzeichnis1"/>', '<w:pStyle w:val="Own"/>', "", '<w:outlineLvl w:val="1"/>', ""]
    body = "".join(f"<w:p><w:pPr>{mark}</w:pPr>{run(f'P{n}')}</w:p>" for n, mark in enumerate(marks))
    document = read_word(docx(tmp_path / "a.docx", body, styles=styles, footer1=f"<w:p>{run('Form HR-204')}</w:p>"))

    assert read(document) == [("P1", "P2"), ("P3", "P4"), ("Header or footer", "Form HR-204")]


def test_html_is_read_as_it_shows_without_its_navigation(tmp_path):
    markup = """<title>Intranet</title><style>p {}</style><nav>Home</nav><div class="navbar"><a href="/">Jobs</a></div>
        <p>Wel<b>come</b> &amp; hello<script>var a = "<p>no"</script><!-- no --><span hidden>no</span>
        <h2>Fees<a href="#fees">¶</a></h2><div style="display: none">no</div>
        <ul><li>Under < 5 kg: <del>4</del> 3<li>10<sup>6</sup> on the 1<sup>st</sup><sup><a href="#n">1</a></sup></ul>
        <table><tr><td><h2>Layout</h2><p>Left<td>Right</table><ol><li id="n">A note.</ol></html><p>After"""

    assert read(page(tmp_path, markup)) == [
        ("Intranet", "Welcome & hello"),
        ("Fees", "Under < 5 kg: 3\n10^6 on the 1st[1]"),
        ("Layout", "Left\nRight"),
        ("Fees", "[1] A note."),
        ("Layout", "After"),
    ]
    assert len(read(page(tmp_path, "<font>word " * 3_000))) > 30
    with pytest.raises(ToolError, match="no text"):
        page(tmp_path, "<div id=app></div><script>render()</script>")


def test_every_passage_of_a_table_has_its_headings_and_merged_cells_keep_columns_in_line(tmp_path):
    rows = "".join(f"<tr><td>Part {n}<td>{n}" for n in range(1, 60))
    markup = f"<table><tr><th>Site<th>Item<th>Price<tr><td rowspan=60>Quay<td colspan=2>None{rows}</table>"
    passages = [text.split("\n") for _, text in read(page(tmp_path, markup))]

    assert len(passages) > 2
    assert {each[0] for each in passages} == {"| Site | Item | Price |"}
    expected = ["| Quay | None | None |", *(f"| Quay | Part {n} | {n} |" for n in range(1, 60))]
    assert [row for each in passages for row in each[1:]] == expected


@pytest.mark.parametrize(
    ("head", "text", "encoding", "is_guess"),
    [
        ('<meta charset="windows-1250">', "Źle, ťava", "cp1250", False),
        ('<meta http-equiv=Content-Type content="text/html; charset=Shift_JIS">', "日本語①", "cp932", False),
        ("<meta charset=iso-2022-jp>", "日本語", "iso2022_jp", False),
        ('<?xml version="1.0" encoding="koi8-r"?>', "Привет", "koi8-r", False),
        ("<meta charset=iso-8859-1>", "5 €", "cp1252", False),
        ("<meta charset=iso-8859-1>", "Québec", "utf-8", False),
        ("<meta charset=windows-1252>", "Québec", "utf-16", False),
        ("<meta charset=utf-8>", "Québec", "cp1252", True),
        ("<!-- <meta charset=koi8-r> -->", "Québec", "cp1252", True),
    ],
)
def test_html_is_decoded_as_it_declares(tmp_path, head, text, encoding, is_guess):
    document = page(tmp_path, f"{head}<p>{text}".encode(encoding))

    assert (read(document), bool(document.gaps)) == ([(None, text)], is_guess)


@pytest.mark.parametrize(
    ("suffix", "text", "heading"),
    [
        (".rst", "Manual\n======\n\nStorage\n-------\n\nbody", "Storage"),
        (".rst", "#######\n Title\n#######\nbody", "Title"),
        (".rst", "A\n~~~~\n\nPart\n````\n\n::\n\n   # comment\n\n-----\n\nbody", "Part"),
        (".md", "Storage\n===\nbody", "Storage"),
        (".md", "Two\nlines\n---\n\nbody", "Two lines"),
        (".md", "# C#\n\n- item\n---\n\n````\n```\n# comment\nx\n===\n````\n\nbody", "C#"),
        (".md", "---\ntitle: x\n---\nbody", ""),
        (".md", "text\n\n---\n\nbody", ""),
        (".txt", "~~~~\n\nSTORAGE\n*******\nbody", "STORAGE"),
        (".adoc", "== Storage\n\n[source]\n----\n# comment\n----\n\nbody", "Storage"),
        (".org", "** Storage\n# comment\n\nbody", "Storage"),
    ],
)
def test_each_markups_headings_count(suffix, text, heading):
    assert list(blocks_of(text, suffix))[-1] == Block("body", heading, text.count("\n") + 1)


WORDS = st.lists(st.sampled_from(["word", "e.g. This", "Dr. Who", "3.5", "No. 5", "long " * 12 + "one"]), max_size=12)


@given(st.lists(st.tuples(WORDS, st.sampled_from(["end. ", "end?\n", 'end." ', "終。"])), min_size=1, max_size=12))
def test_passages_end_at_sentences_and_none_is_a_scrap(sentences):
    text = "".join(" ".join(["Start", *words, end]) for words, end in sentences).strip()
    passages = [each.text for each in split([Block(text)])]

    assert all(each.startswith("Start") and each.endswith(("end.", "end?", 'end."', "終。")) for each in passages)
    assert len(passages) == 1 or min(map(len, passages)) > 50


@pytest.mark.parametrize(
    ("change", "gaps"),
    [
        (lambda packed: packed, []),
        (lambda packed: bytes(len(packed)), ["It is damaged, so text may be missing or wrong. Page 2 has none."]),
        (lambda packed: packed.replace(b"28", b"23"), ["It is damaged, so text may be missing or wrong."]),
    ],
)
def test_a_damaged_page_of_a_pdf_is_named(tmp_path, change, gaps):
    path = pdf(tmp_path / "a.pdf", lines("Cover"), "PAGE")
    packed = change(zlib.compress(lines("You have 28 days.").encode(), 0))
    stream = b"<</Length %d/Filter/FlateDecode>>stream\n%s" % (len(packed), packed)
    path.write_bytes(path.read_bytes().replace(b"<</Length 4>>stream\nPAGE", stream))

    assert read_pdf(path).gaps == gaps


def test_a_price_that_a_style_strikes_out_is_marked(tmp_path):
    markup = '<p>Now <span style="color:red; text-decoration: line-through">$60</span> $40'
    cell = '<table><tr><td>Tea<td style="text-decoration:line-through">$6</table>'

    assert read(page(tmp_path, markup))[0][1] == "Now ~~$60~~ $40"
    assert read(page(tmp_path, cell))[0][1] == "| Tea | ~~$6~~ |"


def test_each_passage_of_a_long_markdown_table_has_its_headings():
    rows = [f"| part {n} | {n} | {7 * n} |" for n in range(80)]
    text = "\n".join(["| Code | Min | Max |", "|---|--:|--:|", *rows])

    passages = list(split(list(blocks_of(text, ".md"))))

    assert len(passages) > 2
    assert all(each.text.startswith("| Code | Min | Max |\n") for each in passages)
    assert [line for each in passages for line in each.text.split("\n") if "part" in line] == rows
    assert passages[1].text.split("\n")[1] == text.split("\n")[passages[1].line - 1]
