import pytest
from checkout import ROOT
from mutants import MUTANTS, edits_of


@pytest.mark.parametrize("mutant", MUTANTS)
def test_each_edit_still_has_its_place(mutant):
    assert all(file.read_text() != text for file, text in edits_of(mutant, ROOT))
