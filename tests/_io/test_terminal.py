from mlf_kelm_jax._io import terminal


def test_escape_controls_keeps_non_ascii_letters():
    assert terminal.escape_controls("Arrêt\n\x1b[2J\u202e") == r"Arrêt\n\x1b[2J\u202e"


def test_format_error_names_file_of_os_error():
    assert terminal.format_error(OSError(2, "No such file", "a\nb.png")) == r"a\nb.png: No such file."
