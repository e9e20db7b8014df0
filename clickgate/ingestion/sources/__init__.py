"""Where rows come from. `row_source.RowSource` is what intake needs of any source, and files are one."""
