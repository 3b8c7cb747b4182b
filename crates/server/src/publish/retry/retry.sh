#!/usr/bin/env bash
# Takes curl's own arguments. Needs curl 7.84 or later.
curl_with_retry() {
    local attempt answer status wait body
    body=$(mktemp) || return
    for attempt in 1 2 3 4 5 6; do
        answer=$(curl -sS -o "$body" -w '%{http_code} %header{retry-after}' "$@") || break
        read -r status wait <<<"$answer"
        [[ $status =~ ^(429|503)$ && $wait =~ ^[0-9]+$ ]] || break
        ((attempt < 6 && wait <= 300)) || break
        sleep "$((wait * 1000 + RANDOM % (250 << attempt)))e-3"
    done
    cat "$body" && rm "$body"
    [[ $answer == [23]* ]]
}
