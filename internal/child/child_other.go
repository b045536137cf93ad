//go:build !linux

package child

import "syscall"

func Attributes() *syscall.SysProcAttr { return nil }
