//go:build 386 || amd64 || arm || arm64 || loong64 || ppc64le || riscv64 || wasm

// Package codec turns tensors into the bytes that are hashed, sent and stored.
//
// The plain form is little-endian IEEE 754 float32. The supported architectures hold a tensor that way in memory, so
// nothing is copied; Assay does not build for other architectures. An Encoding or a FixedPoint produces other 32-bit
// words, which are kept in a []float32 like any tensor but must never be read as floats. Both formats are part of the
// arithmetic version.
package codec

import "unsafe"

// Bytes returns the plain form of values. The two share their memory, so filling
// the result decodes into values.
func Bytes(values []float32) []byte { return view[byte](values) }

// Integers reinterprets fixed-point words as int32 values. The two slices share their memory.
func Integers(words []float32) []int32 { return view[int32](words) }

func view[T byte | int8 | uint16 | int32 | uint32](words []float32) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words)/int(unsafe.Sizeof(T(0))))
}
