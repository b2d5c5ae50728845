"""The design that the report and the monitor share: layout, tables and charts, as plain HTML."""
