// Package xdp sums a relay's gradients in the kernel's packet path. The program in bpf/sum.c adds each packet to a cell
// of a Pool, and this package loads that program, gives cells to slot buckets, and reads their sums.
package xdp

// DefaultCells is the size of a relay's pool, which holds gradients of 23 million values in all, in 90 MiB.
const DefaultCells = 1 << 16

// Outcomes names what may become of a packet, in the order of the program's counters. A repeated packet was counted
// before. A contended packet met its cell in use. A foreign packet is malformed, or belongs to no open bucket.
var Outcomes = [...]string{"summed", "repeated", "contended", "foreign"}
