#!/usr/bin/env bash
# Two binary pipes, each with half of the pages: SOURCE_URL DESTINATION_URL COLUMNS MIDDLE_PAGE
set -euo pipefail
psql -Xq "$2" -c "CREATE TABLE lineitem ($3)"
half() {
    psql -Xq "$1" -c "COPY (SELECT * FROM lineitem WHERE $3) TO STDOUT (FORMAT binary)" |
        psql -Xq "$2" -c "COPY lineitem FROM STDIN (FORMAT binary)"
}
half "$1" "$2" "ctid < '($4,0)'" &
half "$1" "$2" "ctid >= '($4,0)'"
wait $!
