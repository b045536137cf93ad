package kernel

import "golang.org/x/sys/unix"

func adviseHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) } // only speed depends on it
