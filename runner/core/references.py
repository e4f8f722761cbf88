"""What a config holds in the place of text from the environment, or of a typed secret.

It holds `${oc.env:NAME}` until the settings of a part are built. Unless NAME is a secret, `${fingerprint:...}` follows,
so that another value makes another run. A typed secret is given a variable of its own, from which a resume can take it.
"""

import copy
import functools
import hashlib
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any, Self

from runner.core.credentials import (
    FINGERPRINT,
    REFERENCE,
    TYPED_PREFIX,
    conceal,
    is_credential,
    is_secret_setting,
    is_secret_variable,
    map_text,
    reference_to,
    texts_in,
    variables,
    withhold,
    withhold_from_state,
    without_address_credentials,
    without_credentials,
)
from runner.core.errors import InputError

_NESTED = re.compile(r"\$\{[\w.]+:[^{}]*\$\{")


class Reference(str):
    """The stored text. `value` reaches the run's workers and jobs with it, and no file."""

    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        self = super().__new__(cls, text)
        self.value = value
        return self


def refer(expression: str, value: Any) -> str:
    """What a config holds for `value`, which `expression` takes from the environment."""
    if all(map(is_secret_variable, names := variables(expression))) and names:
        return expression
    return Reference(expression + _fingerprint(expression, value), value)


def stands_for(stored: str, value: Any) -> bool:
    """Whether a reference's fingerprint is that of `value`."""
    expression = FINGERPRINT.sub("", stored)
    return stored == expression + _fingerprint(expression, value)


def refer_to_typed(keys: tuple[Any, ...], value: Any, decides: bool = True) -> Reference:
    """The same for a value that no variable holds. It has a fingerprint if it `decides` which run this is."""
    name = TYPED_PREFIX + re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, keys)).upper())
    expression = reference_to(name) if isinstance(value, str) else f"${{oc.decode:{reference_to(name)}}}"
    withhold(name, str(value))
    return Reference(expression + (_fingerprint(expression, value) if decides else ""), value)


def hide_secrets(plain: Mapping[str, Any]) -> dict[str, Any]:
    """A config with references for the values of keys such as `password`, also where other keys repeat them."""
    hidden: dict[str, Reference] = {}

    def hide(node: Any, keys: tuple[Any, ...], name: str) -> Any:
        if isinstance(node, Mapping):
            # All that stands under `credentials` is secret.
            whole = name.lower() in ("credential", "credentials")
            return {key: hide(item, (*keys, key), name if whole else str(key)) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [hide(item, (*keys, index), name) for index, item in enumerate(node)]
        if isinstance(node, Reference) and is_credential(name, ""):
            return Reference(FINGERPRINT.sub("", node), node.value)
        if type(node) not in (str, int, float) or variables(str(node)) or not is_secret_setting(name, str(node)):
            return node
        if REFERENCE.fullmatch(known := conceal(str(node))):
            # The shell has expanded a secret variable.
            return Reference(known, node)
        reference = hidden[str(node)] = refer_to_typed(keys, node, decides=not is_credential(name, str(node)))
        return reference

    def hide_repeated(text: str) -> str:
        shown = text
        for value, reference in hidden.items():
            if len(value) > 5 and not value.isalpha() and not variables(text):
                shown = shown.replace(value, reference_to(variables(reference)[0]))
        return text if shown == text else Reference(shown, text)

    found = hide(plain, (), "")
    return {key: map_text(node, hide_repeated) if isinstance(node, dict) else node for key, node in found.items()}


def reveal(stored: Any) -> Any:
    """A copy of a config's value, with what each reference stands for. From now on no message shows that."""

    def value_of(text: str) -> Any:
        if not (names := variables(text)):
            if (cut := without_address_credentials(text)) != text:
                # So that a checkpoint can refer to an address that was typed with its password.
                withhold_from_state(f"{TYPED_PREFIX}ADDRESS_{zlib.crc32(cut.encode(errors='replace')):08X}", text)
            return text
        for name in names:
            withhold(name)
        value = copy.deepcopy(text.value) if isinstance(text, Reference) else _checked(text)
        if _NESTED.search(text):
            for part in texts_in(value):
                withhold(names[0], part)
        elif (whole := REFERENCE.fullmatch(FINGERPRINT.sub("", text))) and value != os.environ.get(whole[1]):
            # This process was handed the value, and may lack the variable.
            withhold(whole[1], value)
        return value

    return map_text(stored, value_of)


def evaluate(expression: str) -> Any:
    """The value of a reference without its fingerprint, in this environment."""
    if not _NESTED.search(expression):
        return REFERENCE.sub(lambda found: _variable(found[1]), expression)
    from omegaconf import OmegaConf

    for name in REFERENCE.findall(expression):
        _variable(name)
    return OmegaConf.to_container(OmegaConf.create([expression]), resolve=True)[0]  # type: ignore[index]


def unset(name: str) -> InputError:
    if name.startswith(TYPED_PREFIX):
        return InputError(
            f"A secret that was typed is not stored. The config takes it from {name}, which is not set.\n"
            "Export that, or give the setting again, as the run's own command does."
        )
    return InputError(f"The config takes a value from {name}, which is not set. Export it.")


def is_harmless(value: Any, expression: str) -> bool:
    """Whether a value may be stored as it is: it holds no text, and comes from no secret."""
    return not any(texts_in(value)) and not any(map(is_secret_variable, variables(expression)))


def values_of(tree: Any, secrets: bool = False) -> Any:
    """`tree` with the values that its references were made with. Without `secrets`, those of secrets stay."""

    def value(text: str) -> Any:
        known = isinstance(text, Reference) and (secrets or not any(map(is_secret_variable, variables(text))))
        return text.value if known else text  # type: ignore[attr-defined]

    return map_text(tree, value)


def _checked(text: str) -> Any:
    expression = FINGERPRINT.sub("", text)
    value = evaluate(expression)
    if text != expression and text != expression + _fingerprint(expression, value):
        raise InputError(
            f"{' or '.join(variables(text))} has another value than when this config was stored. Export that value "
            "again.\nTo use the new one in a new run or an evaluation, give the setting on the command line."
        )
    return value


def _variable(name: str) -> str:
    if name not in os.environ:
        raise unset(name)
    return os.environ[name]


def _fingerprint(expression: str, value: Any) -> str:
    """Of all in `value` that is no secret, so that a run goes on when a password has changed."""
    names = variables(expression)
    ordinary = [os.environ.get(name) for name in names if not is_secret_variable(name)]
    counted = ordinary if 0 < len(ordinary) < len(names) else value
    return f"${{fingerprint:{_slow_hash(repr(map_text(counted, without_credentials)), expression)}}}"


@functools.cache
def _slow_hash(text: str, salt: str) -> str:
    """A password hash, because the text may be one. The salt is not random: the same command must find its run."""
    data = [it.encode(errors="backslashreplace") for it in (text, salt)]
    return hashlib.scrypt(data[0], salt=data[1], n=2**14, r=8, p=1, dklen=4).hex()
