"""Which installed fonts can draw a figure's text."""

from functools import cache

# Ships with Matplotlib, so figures look the same on every machine.
MAIN_FONT = "DejaVu Sans"


def choose_fonts(text: str) -> tuple[list[str], set[str]]:
    """Font families to try in order, and the characters of `text` that no installed font has."""
    families, missing = [], set(text)
    for family, path in installed_fonts().items():
        found = missing & _characters(path)
        if found or family == MAIN_FONT:
            families.append(family)
        if not (missing := missing - found):
            break
    return families, missing


def installed_fonts() -> dict[str, str]:
    """The file of each family's regular face: MAIN_FONT first, then those most like it."""
    from matplotlib.font_manager import fontManager

    fonts = [
        font
        for font in fontManager.ttflist
        if (font.style, font.weight) in (("normal", 400), ("normal", "normal"))
        # Last Resort claims every character and draws a box for each.
        and "lastresort" not in font.name.lower().replace(" ", "")
    ]
    # Of the regional forms of Chinese characters, the simplified (SC) have the most readers.
    fonts.sort(
        key=lambda f: (
            f.name != MAIN_FONT,
            "Sans" not in f.name,
            "Mono" in f.name,
            " SC" not in f.name,
            f.name,
        )
    )
    return {font.name: font.fname for font in fonts}


@cache
def _characters(path: str) -> frozenset[str]:
    from matplotlib.font_manager import get_font

    font = get_font(path)
    return frozenset(map(chr, font.get_charmap())) if font.scalable else frozenset()
