import glob

import pytest


@pytest.fixture
def set_clock(gateway):
    """Sets the clock of the gateway and its commands to an offset such as `+8h`, while it runs too."""
    file = gateway.folder / "clock"

    def set_to(offset):
        (draft := file.with_suffix(".new")).write_text(f"{offset}\n")
        draft.replace(file)

    set_to("+0")
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    gateway.environment |= {
        "LD_PRELOAD": library,
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    return set_to
