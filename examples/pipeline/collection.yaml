collection: articles
table: help.articles
key: [id]
text: [title, body]
metadata: [category]
