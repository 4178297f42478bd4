#!/usr/bin/env bash
# The tests measure pages in a real browser, with the widest of the common fonts.
set -euo pipefail
if command -v chromium >/dev/null; then
    exit
fi
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Install Chromium. On Debian, run: sudo apt-get install chromium" >&2
    exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
