#!/bin/sh
# Usage: unpack-debian.sh FOLDER PACKAGE
# Unpacks a Debian package into FOLDER/PACKAGE. It needs no root, and changes nothing outside FOLDER.
set -eu
package=$2
mkdir -p "$1/apt/lists/partial"
cd "$1"
[ ! -d "$package" ] || exit 0

# The system's package lists may be absent or stale, and only root can refresh them.
private_apt() {
  apt-get -qq -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)" \
    -o Acquire::Retries=0 -o Acquire::http::Timeout=20 -o Acquire::https::Timeout=20 "$@"
}

if ! private_apt download "$package" 2>/dev/null; then
  private_apt update || true # One unreachable source does no harm if another has the package.
  private_apt download "$package"
fi
dpkg-deb --extract "$package"_*.deb "$package.partial"
rm "$package"_*.deb
mv "$package.partial" "$package"
