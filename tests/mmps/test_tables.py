import pytest

from mmps.tables import spreadsheet_text


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_only_a_cell_that_a_spreadsheet_would_run_is_quoted(formula):
    assert spreadsheet_text(formula) == "'" + formula
    assert spreadsheet_text("gate" + formula) == "gate" + formula
