"""Users' tables, as delimited text or workbooks, and the row formatter that scan files share with them."""
