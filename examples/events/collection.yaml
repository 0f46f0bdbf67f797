collection: documents
table: wiki.document_events
key: [document_id]
text: [body]
# A document is its event with the greatest version, whatever the order of arrival.
latest_by: version
# The filter applies to that event alone, so a delete hides all that came before it.
filter: "action <> 'delete'"
follow: 1s
