//go:build !linux

package proc

import "syscall"

// Attributes returns nil, because only Linux can tie a child's life to its parent's.
func Attributes() *syscall.SysProcAttr { return nil }
