#!/usr/bin/env bash
# Writes the archives, the Debian packages, the wheels and SHA256SUMS: dist.sh FOLDER VERSION OS/ARCH...
# make dist runs it. It needs Linux on amd64, with GNU tar, zip, dpkg-deb, binutils, what make cuda needs,
# and hatchling in $PYTHON.
set -euo pipefail
umask 022
mkdir -p "$1"
out=$(realpath "$1") version=${2#v}
shift 2
cd "$(dirname "$0")/.."
if [[ ! $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]]; then
  echo "\"$version\" is not a version; give one, as in: make dist VERSION=1.2.3" >&2
  exit 2
fi
python=${PYTHON:-python3}
if ! "$python" -c 'import hatchling' 2>/dev/null; then
  echo "the wheels need hatchling; run: $python -m pip install hatchling, or name another Python in PYTHON" >&2
  exit 2
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/out" "$stage/completions"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH TZ=UTC LC_ALL=C
ldflags="-s -w -X $(go list -m)/internal/cli/app.version=v$version"

CGO_ENABLED=0 go build -buildvcs=auto -trimpath -ldflags "$ldflags" -o "$stage/native" ./cmd/assay
for pair in bash:assay zsh:_assay fish:assay.fish powershell:assay.ps1; do
  "$stage/native" completion "${pair%:*}" >"$stage/completions/${pair#*:}"
done

# notices TAGS COMMAND... prints the licence terms of everything that is linked into some programs.
notices() {
  printf '==== The built-in digits\n\n'
  cat internal/data/ingest/mnist-small/README.md
  local format='{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}'
  { echo "Go $(go env GOROOT)" && go list -deps -f "$format" -tags "$@"; } | sort -u | while read -r module dir; do
    printf '\n==== %s\n\n' "$module"
    find "$dir/" -maxdepth 1 -type f -regextype posix-extended -iregex '.*/(licen[cs]e|copying|notice)[^/]*' -print0 |
      sort -z | xargs -0r cat
  done
}

# deb FOLDER ARCH builds a Debian package from the files that FOLDER holds for an archive.
deb() {
  local root=$stage/deb-$2 size glibc=
  install -D -t "$root/usr/bin" "$1"/assay*
  install -D -m 644 -t "$root/usr/lib/systemd/system" deploy/systemd/*.service
  install -D -m 644 deploy/systemd/sysusers.conf "$root/usr/lib/sysusers.d/assay.conf"
  install -D -m 644 -t "$root/usr/share/assay" deploy/systemd/{cuda,xdp}.conf
  install -D -m 644 -t "$root/usr/share/bash-completion/completions" "$1/completions/assay"
  install -D -m 644 -t "$root/usr/share/zsh/vendor-completions" "$1/completions/_assay"
  install -D -m 644 -t "$root/usr/share/fish/vendor_completions.d" "$1/completions/assay.fish"
  install -d "$root/DEBIAN" "$root/etc/assay" "$root/usr/share/doc/assay"
  cp -r "$1"/{README.md,docs,examples} "$root/usr/share/doc/assay"
  cat "$1"/{LICENSE,NOTICES} >"$root/usr/share/doc/assay/copyright"
  install deploy/debian/{postinst,prerm} "$root/DEBIAN"
  if [ -e "$1/assay-cuda" ]; then
    install -D -t "$root/usr/lib/assay" "$1/gpu-check"
    install -m 644 -t "$root/usr/lib/assay" "$1/pytorch_bench.py"
    glibc=$(objdump -p "$1/assay-cuda" "$1/gpu-check" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    glibc=", libc6 (>= ${glibc#GLIBC_})" # Only the programs for GPUs need glibc.
  fi
  size=$(du -sk --apparent-size "$root" | cut -f 1)
  # A dash becomes a tilde, so that dpkg sorts a release candidate before its release.
  sed -e "s/@VERSION@/${version//-/\~}/; s/@ARCH@/$2/; s/@GLIBC@/$glibc/; s/@SIZE@/$size/" \
    deploy/debian/control >"$root/DEBIAN/control"
  dpkg-deb --root-owner-group -Zgzip --build "$root" "$stage/out/assay_${version}_$2.deb" >/dev/null
}

for target in "$@"; do
  os=${target%/*} arch=${target#*/}
  name=assay_${version}_${os}_$arch
  folder=$stage/$name
  echo "$name" >&2
  mkdir -p "$folder/deploy" "$folder/examples"
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -buildvcs=auto -trimpath -ldflags "$ldflags" -o "$folder/" ./cmd/assay
  if [ "$target" = linux/amd64 ]; then
    GOFLAGS="-buildvcs=auto -trimpath '-ldflags=$ldflags'" make --silent cuda gpu-check BIN="$folder"
    CGO_ENABLED=1 notices cuda ./cmd/assay-cuda ./cuda/check >"$folder/NOTICES"
  else
    GOOS=$os GOARCH=$arch notices "" ./cmd/assay >"$folder/NOTICES"
  fi
  cp -r LICENSE README.md docs "$stage/completions" "$folder"
  cp -r deploy/{systemd,monitoring} "$folder/deploy"
  cp examples/*.yaml "$folder/examples"
  find "$folder" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
  if [ "$os" = windows ]; then
    (cd "$stage" && find "$name" | sort | zip -q -X "out/$name.zip" -@)
  else
    tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner -cf - "$name" | gzip -n >"$stage/out/$name.tar.gz"
  fi
  if [ "$os" = linux ]; then deb "$folder" "$arch"; fi
  WHEEL_VERSION=$version WHEEL_TARGET=$target WHEEL_PROGRAMS=$folder \
    "$python" -m hatchling build --target wheel --directory "$stage/out" >/dev/null
done

# The output folder must hold only one version, for assay deploy --dist. Any other build moves to earlier/VERSION.
(cd "$stage/out" && sha256sum assay_* assay-*.whl >SHA256SUMS)
shopt -s nullglob
older=("$out"/assay_*_*.{tar.gz,zip,deb})
if ((${#older[@]})) && ! cmp -s "$out/SHA256SUMS" "$stage/out/SHA256SUMS"; then
  older_version=$(basename "${older[0]}" | cut -d _ -f 2)
  earlier=$out/earlier/$older_version
  for ((build = 2; ; build++)); do
    [ -e "$earlier" ] || break
    earlier=$out/earlier/${older_version}_$build
  done
  mkdir -p "$earlier"
  mv "${older[@]}" "$out"/assay-*.whl "$earlier"
  if [ -e "$out/SHA256SUMS" ]; then mv "$out/SHA256SUMS" "$earlier"; fi
  echo "The earlier build is now in $earlier" >&2
fi
mv "$stage"/out/* "$out"
cat "$out/SHA256SUMS"
