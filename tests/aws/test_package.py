"""`make lambdas` refuses a binary that Lambda could not run."""

import pytest

from infra.package import MOST_BYTES, check


def test_a_binary_that_needs_a_newer_glibc_is_refused():
    check("stage", b"\0GLIBC_2.4\0GLIBC_2.34\0GLIBC_2.2.5\0")
    with pytest.raises(SystemExit, match="stage needs glibc 2.35"):
        check("stage", b"\0GLIBC_2.4\0GLIBC_2.35\0")


def test_a_binary_past_the_size_limit_is_refused():
    with pytest.raises(SystemExit, match="Lambda takes 250 MB"):
        check("present", bytes(MOST_BYTES + 1))
