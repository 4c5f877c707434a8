"""Tables as CSV, LaTeX and Word."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from xml.sax.saxutils import escape

from cropsweep.reporting.blocks import SYNTHETIC, Table, printable
from cropsweep.spreadsheets import csv_text

# A longer table would run off the page as a float.
MOST_FLOATING_ROWS = 35

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's closing \\, a bare [ or * would be read as its argument.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "–": "--",
    }
)


def as_csv(table: Table, synthetic: bool) -> bytes:
    header, rows = table.header, table.rows
    if synthetic:
        header, rows = [*header, "Data"], [[*row, SYNTHETIC] for row in rows]
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    return csv_text(header, rows).encode("utf-8-sig")


def as_latex(table: Table, label: str, synthetic: bool) -> bytes:
    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    def signed(row: list[str]) -> list[str]:
        return [cell if n in table.text_columns else cell.replace("-", "−") for n, cell in enumerate(row)]

    columns = "".join("l" if n in table.text_columns else "r" for n in range(len(table.header)))
    caption = rf"\caption{{{_latex(_caption(table, synthetic))}}}\label{{tab:{label}}}"
    head = [r"\toprule", line(table.header), r"\midrule"]
    body = [*(line(signed(row)) for row in table.rows), r"\bottomrule"]
    notes = [rf"\par\smallskip{{\footnotesize {_latex(' '.join(table.notes))}\par}}"] if table.notes else []
    if len(table.rows) > MOST_FLOATING_ROWS:
        lines = [
            r"% Needs \usepackage{booktabs,longtable}.",
            rf"\begin{{longtable}}{{{columns}}}",
            caption + r" \\",
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *body,
            r"\end{longtable}",
            *notes,
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[htbp]",
            r"\centering",
            caption,
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *head,
            *body,
            r"\end{tabular}}",
            *notes,
            r"\end{table}",
        ]
    if re.search(r"[^\x00-\u017f]", "".join(lines)):
        lines.insert(1, "% Some names are not Latin: use XeLaTeX or LuaLaTeX with a font that has them.")
    return ("\n".join(lines) + "\n").encode()


def as_word(tables: Sequence[Table], synthetic: bool) -> bytes:
    """One document with every table, numbered as on the page."""
    from docx import Document
    from docx.enum.section import WD_ORIENT
    from docx.oxml import parse_xml
    from docx.shared import Mm, Pt

    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, Mm(297), Mm(210)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(20)
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(10)
    normal.paragraph_format.space_after = Pt(2)
    for number, table in enumerate(tables, 1):
        caption = document.add_paragraph()
        caption.add_run(f"Table {number}. ").bold = True
        caption.add_run(printable(_caption(table, synthetic)))
        caption.paragraph_format.keep_with_next, caption.paragraph_format.space_before = True, Pt(18)
        notes = document.add_paragraph()
        notes.add_run(printable(" ".join(table.notes))).font.size = Pt(8)
        notes._p.addprevious(parse_xml(_word_table(table)))
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def _caption(table: Table, synthetic: bool) -> str:
    return f"{table.caption} ({SYNTHETIC})" if synthetic else table.caption


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-\0", printable(text)).translate(_LATEX).replace("\0", "{}").replace("−", "$-$")


def _word_table(table: Table) -> str:
    """As XML, because python-docx takes seconds to fill a few thousand cells one by one."""

    def rule(side: str) -> str:
        return f'<w:{side} w:val="single" w:sz="8" w:space="0" w:color="000000"/>'

    def row(cells: list[str], bold: bool, heading: bool = False) -> str:
        below = f"<w:tcPr><w:tcBorders>{rule('bottom')}</w:tcBorders></w:tcPr>" if heading else ""
        content = "".join(
            f'<w:tc>{below}<w:p><w:pPr><w:jc w:val="{"left" if n in table.text_columns else "right"}"/>'
            f"</w:pPr><w:r>{'<w:rPr><w:b/></w:rPr>' if bold else ''}"
            f'<w:t xml:space="preserve">{escape(printable(cell))}</w:t></w:r></w:p></w:tc>'
            for n, cell in enumerate(cells)
        )
        return f"<w:tr>{'<w:trPr><w:tblHeader/></w:trPr>' if heading else ''}{content}</w:tr>"

    widths = [min(40, max(map(len, column))) + 4 for column in zip(table.header, *table.rows, strict=True)]
    twips = min(100, 14500 // sum(widths))
    grid = "".join(f'<w:gridCol w:w="{width * twips}"/>' for width in widths)
    return (
        '<w:tbl xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'
        f'<w:tblPr><w:tblW w:w="0" w:type="auto"/><w:tblBorders>{rule("top")}{rule("bottom")}</w:tblBorders>'
        f"</w:tblPr><w:tblGrid>{grid}</w:tblGrid>{row(table.header, bold=True, heading=True)}"
        + "".join(row(cells, bold=n == table.best_row) for n, cells in enumerate(table.rows))
        + "</w:tbl>"
    )
