"""Users' tables: readers, columns, labels and writers."""
