#!/bin/sh
# This script is the host's side of a roll-out. sh reads it from standard input, with the arguments DIR VERB [ARG...].
# Every answer starts with "assay", so that the output of a login script is never mistaken for an answer.
set -eu
umask 077
dir=$1 verb=$2
shift 2

answer() { (IFS='	' && printf 'assay\t%s\n' "$*"); }

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

digest() {
	if command -v sha256sum >/dev/null; then sha256sum <"$1"; else shasum -a 256 <"$1"; fi | cut -c 1-64
}

command_line() {
	if [ -d /proc/self ]; then
		tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline"
	else
		ps -ww -p "$pid" -o args= | tr '\n' ' '
	fi
}

# running ROLE sets pid from the role's pid file. It succeeds only if that process has exactly the command line that
# start gives it, because after a crash or a reboot the pid may belong to another program.
running() {
	pid=$(cat "$1/pid" 2>/dev/null) || return 1
	case $pid in '' | 0* | *[!0-9]*) return 1 ;; esac
	line=$(command_line) || return 1
	# A process has no command line for a moment while assay replaces itself with assay-cuda.
	if [ -z "$line" ]; then sleep 0.1 && line=$(command_line) || return 1; fi
	rest="$1 --config $dir/$1/settings.yaml "
	[ "$line" = "$dir/bin/assay $rest" ] || [ "$line" = "$dir/bin/assay-cuda $rest" ]
}

# look ROLE answers with the state of the role's process, and leaves that state in $state.
look() {
	if ! running "$1"; then
		state=stopped pid=0 note=$(grep '^assay: ' "$1/log" 2>/dev/null | tail -n 1)
	elif note=$(bin/assay deploy probe "$(cat "$1/health")" 2>&1); then
		state=up note=
	else
		state=waiting
	fi
	admitted=no
	if [ -e "$1/admitted" ]; then admitted=yes; fi
	version=$(cat "$1/version" 2>/dev/null) || true
	stamp=$(cat "$1/stamp" 2>/dev/null) || true
	answer process "$1" "$state" "$pid" "$version" "$stamp" "$admitted" "${note#assay: }"
}

# survey [ROLE...] answers with the platform and the state of each process. It makes the named roles' directories.
survey() {
	answer platform "$(uname -s)" "$(uname -m)"
	answer dir "$dir"
	if command -v gzip >/dev/null; then answer gzip; fi
	for role in "$@"; do mkdir -p bin "$role"; done
	for role in coordinator relay verifier worker; do
		if [ -d "$role" ]; then look "$role"; fi
	done
}

# digests FILE... answers with the SHA-256 of each file that exists.
digests() {
	for file in "$@"; do
		if [ -f "$file" ]; then answer digest "$file" "$(digest "$file")"; fi
	done
}

# place FILE DIGEST ... replaces each FILE with the uploaded FILE.new, provided that the upload has that digest.
place() {
	while [ $# -gt 0 ]; do
		[ "$(digest "$1.new")" = "$2" ] || fail "$dir/$1 did not arrive whole; is the disk full?"
		case $1 in bin/*) chmod 700 "$1.new" ;; esac
		if [ "$1" = bin/assay ] && ! said=$("$1.new" version 2>&1); then
			fail "the program does not run there: $said; give a --dist folder, and a dir that is not mounted noexec"
		fi
		mv -f "$1.new" "$1"
		shift 2
	done
}

# start ROLE STAMP [HEALTH_ADDRESS] starts the role's process in the background, unless it is running already.
start() {
	if running "$1"; then return; fi
	ASSAY_METRICS_LISTEN=${3:-$(bin/assay deploy free-port)}
	ASSAY_JOIN=$(cat "$1/join" 2>/dev/null) || true
	export ASSAY_METRICS_LISTEN ASSAY_JOIN
	if [ -f "$1/proxy" ]; then HTTPS_PROXY=$(cat "$1/proxy") && export HTTPS_PROXY; fi
	rm -f "$1/join" "$1/proxy" "$1/admitted"
	echo "$ASSAY_METRICS_LISTEN" >"$1/health"
	echo "$2" >"$1/stamp"
	bin/assay version | sed -n 's/^assay  *//p' >"$1/version"
	if [ -f "$1/log" ]; then mv -f "$1/log" "$1/log.previous"; fi
	(cd "$1" && exec nohup "$dir/bin/assay" "$1" --config "$dir/$1/settings.yaml") >>"$1/log" 2>&1 &
	echo $! >"$1/pid"
	while kill -0 $! 2>/dev/null && ! running "$1"; do sleep 0.05; done
}

# await ROLE SECONDS returns once the role's process is up or has exited, or once the time has passed.
await() {
	end=$(($(date +%s) + $2))
	while look "$1" >/dev/null && [ "$state" = waiting ] && [ "$(date +%s)" -le "$end" ]; do sleep 0.2; done
	if [ "$state" = up ]; then : >"$1/admitted"; fi
	look "$1"
}

# stop ROLE SECONDS sends SIGTERM to the role's process, and SIGKILL if the process still runs after that time.
stop() {
	end=$(($(date +%s) + $2))
	if running "$1"; then kill -TERM "$pid" || true; fi
	while running "$1"; do
		if [ "$(date +%s)" -gt "$end" ]; then kill -KILL "$pid" || true; fi
		sleep 0.05
	done
	rm -f "$1/pid"
	look "$1"
}

case $dir in /*) ;; *) dir=./$dir ;; esac
if [ "$verb" = survey ] && [ $# -gt 0 ]; then mkdir -p "$dir"; fi
if [ -d "$dir" ]; then
	cd "$dir"
	dir=$(pwd -P)
	"$verb" "$@" </dev/null
else
	answer platform "$(uname -s)" "$(uname -m)"
fi
