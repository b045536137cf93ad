package proc

import "syscall"

// Attributes has a child die with its parent, even one that is killed outright.
// A group of its own keeps the terminal's Ctrl-C for the parent to act on.
func Attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
