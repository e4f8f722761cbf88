"""Text for LaTeX, so that it is printed as it was typed."""

import re
import unicodedata

_GREEK = dict(
    zip(
        "αβγδεϵζηθικλμµνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ±×·≤≥≠≈→←↑↓∞√∇∂",
        "alpha beta gamma delta varepsilon epsilon zeta eta theta iota kappa lambda mu mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega pm times cdot leq geq "
        "neq approx rightarrow leftarrow uparrow downarrow infty surd nabla partial".split(),
        strict=True,
    )
)
_SIGNS = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "−": "$-$", "–": "--"},
        **{'"': r"\texttt{\char34}", "`": r"\textasciigrave{}"},
        **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
        **{letter: f"$_{digit}$" for digit, letter in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    }
)
#: What pdfLaTeX sets without a package: these signs, and plain letters with one of these accents.
_PLAIN = re.compile("[ -~ßæÆøØœŒłŁı¡¿°²³½—‘’“”…†‡§©€£]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")  # noqa: RUF001


def escape(text: str) -> str:
    # Two hyphens would become a dash, and two apostrophes a quotation mark.
    apart = re.sub(r"([-'])(?=\1)", "\\1\0", unicodedata.normalize("NFC", text))
    return apart.translate(_SIGNS).replace("\0", r"\kern0pt ")


def beyond_pdflatex(text: str) -> str:
    """The letters that take XeLaTeX or LuaLaTeX, and a font that has them."""
    letters = sorted(set(escape(text)) - {"\n"})
    return "".join(it for it in letters if not _PLAIN.fullmatch(unicodedata.normalize("NFD", it)))
