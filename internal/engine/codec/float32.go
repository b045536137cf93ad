//go:build 386 || amd64 || arm || arm64 || loong64 || ppc64le || riscv64 || wasm

// Package codec turns tensors into the bytes that are hashed, sent and stored.
//
// The plain form is little-endian IEEE 754 float32. That is how these machines hold a
// tensor already, so nothing is copied; Assay does not build for others. An Encoding
// or a FixedPoint gives other 32-bit words, which lie in a []float32 like any tensor but
// must never be read as its numbers. Both are part of the arithmetic version.
package codec

import "unsafe"

// Bytes returns the plain form of values. The two share their memory, so filling
// the result decodes into values.
func Bytes(values []float32) []byte { return view[byte](values) }

// Integers returns fixed-point words as what they are. The two share their memory.
func Integers(words []float32) []int32 { return view[int32](words) }

func view[T byte | int8 | uint16 | int32 | uint32](words []float32) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words)/int(unsafe.Sizeof(T(0))))
}
