"""One module per annotation format, with its reader and, where `detect` exports the format, its writer."""
