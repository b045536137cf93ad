//go:build unix

package cli

import "syscall"

// forbidCoreDump keeps an abort from writing the program's keys and its users' data to a file.
func forbidCoreDump() {
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, new(syscall.Rlimit)) // any process may lower its limits
}
