# Source this at the top of the checkout, after `make tools`. It points icesync and pyiceberg at one catalog, `lake`.
export PATH="$PWD/.tools/bin:$PWD/.tools/examples-venv/bin:$PWD/.tools/venv/bin:$PATH"
export ICESYNC_CATALOG_NAME=lake
# Not an ICESYNC_CATALOG_URI that is set already, since the examples must not write to your own catalog by accident.
export ICESYNC_CATALOG_URI="${LAKE_URI:-sqlite:///$PWD/lake/catalog.db}"
export PYICEBERG_CATALOG__LAKE__URI="$ICESYNC_CATALOG_URI"
export PYICEBERG_CATALOG__LAKE__WAREHOUSE="file://$PWD/lake"

# icesync never writes to a catalog, so a writer must make its tables.
mkdir -p lake && pyiceberg --catalog lake list >/dev/null
