import io

from mlf_kelm_jax._io import csv_writer


def test_write_rows_escapes_formulas_but_not_numbers():
    file = io.StringIO()
    csv_writer.write_rows(
        file, ["path", "name", "x", "unknown"], [["-a.png", " =1", -1.5, True], ["b;c", None, 0, False]]
    )
    assert file.getvalue() == 'path,name,x,unknown\n./-a.png,\' =1,-1.5,true\n"b;c","","0","false"\n'
