#!/usr/bin/env bash
# dist.sh VERSION SECONDS OS/ARCH...: packs bin/drayman-OS-ARCH and bin/share into dist/.
# It needs GNU tar and dpkg-deb, but not root.
set -euo pipefail
umask 022
export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=$2
version=$(bin/dist version "$1" "$2")
# Debian wants an address here. Whoever publishes the packages puts their own.
maintainer=${MAINTAINER:-drayman <drayman@drayman.invalid>}
shift 2
command -v dpkg-deb >/dev/null || { echo "make dist needs dpkg-deb: install the package dpkg" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# archive OS ARCH makes one that can be unpacked onto a prefix. It lists only files, because tar would give
# the mode and owner of a listed folder to one that exists, and so open up a private ~/.local/share.
archive() {
  local name=drayman-$version-$1-$2
  install -D -m 755 "bin/drayman-$1-$2" "$work/$name/bin/drayman"
  cp -R bin/share "$work/$name/"
  (cd "$work" && find "$name" -type f | sort) |
    tar -c -C "$work" --format=gnu --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner -T - | gzip -n >"dist/$name.tar.gz"
}

# debian_share FOLDER rearranges bin/share by Debian's rules.
debian_share() {
  local share=$1 doc=$1/doc/drayman file
  cp -R bin/share "$share"
  mv "$share/zsh/site-functions" "$share/zsh/vendor-completions"
  for file in bash-completion/completions/drayman zsh/vendor-completions/_drayman fish/vendor_completions.d/drayman.fish; do
    sed s/drayman/draymanctl/g "$share/$file" >"$share/${file/drayman/draymanctl}"
  done
  install -D -m 644 packaging/draymanctl.8 "$share/man/man8/draymanctl.8"
  install -D -m 644 packaging/debian/lintian-overrides "$share/lintian/overrides/drayman"
  rm "$doc/LICENSE"
  { cat NOTICE; printf '\nOn Debian, the text of the Apache License is in /usr/share/common-licenses/Apache-2.0.\n'; } >"$doc/copyright"
  printf 'drayman (%s) unstable; urgency=medium\n\n  * Built from the source, whose commits are its history.\n\n -- %s  %s\n' \
    "$version" "$maintainer" "$(date -R -d "@$SOURCE_DATE_EPOCH")" >"$doc/changelog"
  gzip -9n "$doc/changelog" "$share"/man/*/*
}

deb() {
  local root=$work/deb-$1 size
  install -D -m 755 "bin/drayman-linux-$1" "$root/usr/bin/drayman"
  install -D -m 755 -t "$root/usr/sbin" packaging/draymanctl
  install -D -m 644 -t "$root/lib/systemd/system" packaging/drayman.service
  install -D -m 644 -t "$root/etc/drayman" packaging/drayman.yaml
  install -m 600 packaging/drayman.env "$root/etc/drayman"
  debian_share "$root/usr/share"
  size=$(find "$root" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
  install -D -m 755 -t "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
  {
    printf 'Package: drayman\nVersion: %s\nArchitecture: %s\nMaintainer: %s\nInstalled-Size: %s\n' "$version" "$1" "$maintainer" "$size"
    cat packaging/debian/control
  } >"$root/DEBIAN/control"
  (cd "$root" && printf '/%s\n' etc/drayman/* >DEBIAN/conffiles && find lib usr -type f | sort | xargs -d '\n' md5sum >DEBIAN/md5sums)
  find "$root" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
  dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "dist/drayman_${version}_$1.deb" >/dev/null
}

rm -rf dist
mkdir dist
for platform; do
  archive "${platform%/*}" "${platform#*/}"
  if [[ $platform == linux/* ]]; then deb "${platform#*/}"; fi
done
cd dist
sha256sum drayman* | tee SHA256SUMS
