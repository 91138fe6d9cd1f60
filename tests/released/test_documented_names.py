"""Every name that the released manual shows still resolves."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

NAMES = Path(__file__).with_name("documented_names.txt").read_text().split()


def has_instance_attribute(owner, name):
    """Whether the class declares it as a field, or one of its methods assigns it."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("tomutils")]
    assigned = rf"^ +(?:self\.\w+, )*self\.{name}\b(?:, self\.\w+)*(?::.*)? = "
    return any(
        name in inspect.get_annotations(base) or re.search(assigned, inspect.getsource(base), re.M)
        for base in ours
    )


@pytest.mark.parametrize("path", NAMES[1:])
def test_a_documented_name_resolves(path):
    parent, _, name = path.rpartition(".")
    owner = resolve_name(parent)
    if inspect.isclass(owner):
        assert hasattr(owner, name) or has_instance_attribute(owner, name)
    else:
        assert hasattr(__import__(owner.__name__, fromlist=[name]), name)
