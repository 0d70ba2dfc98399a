"""Reading arrays, tables and labels; saved files; threads; the JIT."""
