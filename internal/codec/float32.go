//go:build 386 || amd64 || arm || arm64 || loong64 || ppc64le || riscv64 || wasm

// Package codec turns tensors into the bytes that are hashed, sent and stored.
//
// The one encoding is little-endian IEEE 754 float32. That is how these machines
// hold a tensor already, so nothing is copied; Assay does not build for others.
package codec

import "unsafe"

// Bytes returns the encoding of values. The two share their memory, so filling
// the result decodes into values.
func Bytes(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
