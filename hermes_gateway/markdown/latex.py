r"""Simple LaTeX as plain text, since no chat shows formulas: `\frac{a+b}{2} \le x^2` is `(a+b)/2 ≤ x²`.

A formula is converted whole or not at all, so a command that is unknown here never changes its meaning.
"""

import re
import unicodedata
from html.entities import html5

#: HTML has entities with the same names and meanings as these commands.
_AS_IN_HTML = """
    alpha beta gamma delta epsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma tau upsilon
    phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
    leftarrow rightarrow leftrightarrow uparrow downarrow
    Leftarrow Rightarrow Leftrightarrow Uparrow Downarrow
    longleftarrow longrightarrow longleftrightarrow Longleftarrow Longrightarrow Longleftrightarrow
    nearrow searrow swarrow nwarrow mapsto hookrightarrow rightleftharpoons iff
    times div pm mp oplus otimes cap cup setminus wedge vee bullet dagger checkmark
    lt gt le leq ge geq leqslant geqslant ll gg ne approx sim simeq cong equiv propto perp parallel mid
    in notin ni subset subseteq supset supseteq emptyset varnothing forall therefore because
    sum prod int oint nabla hbar ell aleph angle triangle square prime
    langle rangle lfloor rfloor lceil rceil vert
"""
_OTHERS = """
    to=→ gets=← implies=⟹ neq=≠ cdot=· circ=∘ degree=° infty=∞ partial=∂ exists=∃ neg=¬ land=∧ lor=∨
    ast=* star=⋆ varepsilon=ε varphi=φ bmod=mod
"""
_FUNCTIONS = (
    *("sin", "cos", "tan", "cot", "sec", "csc", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
    *("log", "ln", "exp", "lim", "min", "max", "det", "gcd", "mod"),
)
_SYMBOLS = {
    **{name: html5[f"{name};"] for name in _AS_IN_HTML.split()},
    **{name: name for name in _FUNCTIONS},
    **{mark: mark for mark in "{}%$&#_"},
    **dict.fromkeys((",", ";", ":", " ", "quad", "qquad"), " "),
    **dict.fromkeys(("!", "left", "right", "big", "Big", "displaystyle", "limits"), ""),
    **dict.fromkeys(("dots", "ldots", "cdots"), "…"),
    **dict(pair.split("=") for pair in _OTHERS.split()),
}
_FONTS = ("text", "textbf", "textit", "texttt", "mathrm", "mathbf", "mathit", "operatorname", "boxed")
_ACCENTS = {"hat": "\u0302", "bar": "\u0304", "tilde": "\u0303", "dot": "\u0307", "vec": "\u20d7"}
_NUMBER_SETS = dict(zip("NZQRC", "ℕℤℚℝℂ", strict=True))
_SCRIPTS = {
    "^": dict(zip("0123456789+-=()inkmxT∘′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁱⁿᵏᵐˣᵀ°′", strict=True)),
    "_": dict(zip("0123456789+-=()aijkmntx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐᵢⱼₖₘₙₜₓ", strict=True)),
}
_TOKEN = re.compile(r"\\[A-Za-z]+|\\?.", re.DOTALL)
#: A number or one symbol, which needs no brackets around it.
_ATOM = re.compile(r"\d+(?:\.\d+)?|.")
_DEEPEST = 12


class _Unsupported(Exception):
    """The formula holds something that plain text cannot show."""


def to_text(formula: str) -> str | None:
    """Return the formula as plain text, or None if it cannot be shown faithfully."""
    tokens = _TOKEN.findall(" ".join(formula.split()))
    try:
        return " ".join(_Reader(tokens).group(0).split()) or None
    except _Unsupported:
        return None


def _bracketed(text: str) -> str:
    return text if _ATOM.fullmatch(text) else f"({text})"


class _Reader:
    """Reads a formula's tokens from left to right. `depth` counts the groups that are open."""

    def __init__(self, tokens: list[str]) -> None:
        self._unread = tokens[::-1]

    def group(self, depth: int) -> str:
        """Return the text up to the brace that closes this group, or at depth 0 up to the end."""
        text = ""
        while self._unread and self._unread[-1] != "}":
            text += self._item(depth, text)
        if bool(self._unread) != bool(depth):
            raise _Unsupported
        del self._unread[-1:]
        return text

    def _argument(self, depth: int) -> str:
        if self._unread[-1:] == [" "]:
            self._unread.pop()
        if self._unread[-1:] in ([], ["}"]):
            raise _Unsupported
        return self._item(depth + 1, "")

    def _item(self, depth: int, before: str) -> str:
        token = self._unread.pop()
        if depth > _DEEPEST or token == "&":
            raise _Unsupported
        if token == "{":
            return self.group(depth + 1)
        if token in _SCRIPTS:
            script = self._argument(depth).strip()
            if all(char in _SCRIPTS[token] for char in script):
                return "".join(_SCRIPTS[token][char] for char in script)
            return token + (f"({script})" if self._factor_follows() else _bracketed(script))
        if token.startswith("\\"):
            return self._command(token[1:], depth, before)
        return " " if token == "~" else token

    def _command(self, name: str, depth: int, before: str) -> str:
        if name in _FUNCTIONS:
            # Without the spaces, `a\sin\theta` would read as the arcsine `asinθ`.
            is_bracketed = self._unread[-1:] in (["("], ["\\left"])
            lead = " " if before[-1:].isalnum() else ""
            return f"{lead}{name} " if self._factor_follows() and not is_bracketed else lead + name
        if name in ("left", "right") and self._unread[-1:] == ["."]:
            self._unread.pop()  # It stands for no bracket.
        if name in _SYMBOLS:
            return _SYMBOLS[name]
        if name in _FONTS:
            return self._argument(depth)
        if name in ("frac", "dfrac", "tfrac"):
            text = "/".join(_bracketed(self._argument(depth).strip()) for _ in range(2))
            has_neighbour = before.rstrip()[-1:].isdigit() or before.rstrip().endswith(("/", "÷"))
            return f"({text})" if has_neighbour or self._factor_follows("^!") else text
        if name == "sqrt" and self._unread[-1:] != ["["]:
            root = self._argument(depth).strip()
            return f"√({root})" if self._factor_follows() else f"√{_bracketed(root)}"
        if name == "mathbb" and (letter := _NUMBER_SETS.get(self._argument(depth))):
            return letter
        if name in _ACCENTS and len(base := self._argument(depth)) == 1:
            return unicodedata.normalize("NFC", base + _ACCENTS[name])
        raise _Unsupported

    def _factor_follows(self, marks: str = "") -> bool:
        """Whether what comes next would seem to belong to the last item, as the `x` of `1/2x` does."""
        following = next((token for token in reversed(self._unread) if token != " "), "}")
        if following.startswith("\\"):
            name = following[1:]
            return _SYMBOLS[name].isalpha() if name in _SYMBOLS else name not in _FONTS
        return following.isalnum() or following in f"({marks}"
