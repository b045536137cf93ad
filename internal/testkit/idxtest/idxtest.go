// Package idxtest writes small datasets for tests, most of them in the IDX format that MNIST uses.
package idxtest

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

// Encode returns the bytes of an IDX file with the given values and dimensions.
func Encode[T byte | float32](values []T, dims ...uint32) []byte {
	header := []byte{0, 0, 0x08, byte(len(dims))}
	if _, isFloat := any(values).([]float32); isFloat {
		header[2] = 0x0d
	}
	file, _ := binary.Append(header, binary.BigEndian, dims) // Append fails only for types without a fixed size.
	file, _ = binary.Append(file, binary.BigEndian, values)
	return file
}

// Folder writes the files into a new temporary folder, and returns its path.
func Folder(t testing.TB, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// Line writes an IDX dataset of points on the line y = 2x + 1, with x from -1 to 1, and returns its folder.
func Line(t testing.TB, trainRows, testRows int) string {
	t.Helper()
	files := map[string][]byte{}
	for split, rows := range map[string]int{"train": trainRows, "test": testRows} {
		x, y := make([]float32, rows), make([]float32, rows)
		for i := range rows {
			x[i] = float32(2*i+1-rows) / float32(rows)
			y[i] = float32(2*x[i]) + 1
		}
		files[split+"-images"], files[split+"-labels"] = Encode(x, uint32(rows)), Encode(y, uint32(rows))
	}
	return Folder(t, files)
}

// Noise writes an IDX dataset of arbitrary images in three classes, each of width pixels, and returns its folder.
func Noise(t testing.TB, trainRows, testRows, width int) string {
	t.Helper()
	files := map[string][]byte{}
	for split, rows := range map[string]int{"train": trainRows, "test": testRows} {
		pixels, labels := make([]byte, rows*width), make([]byte, rows)
		for i := range pixels {
			pixels[i] = byte(uint32(i+rows) * 2654435761 >> 24)
			labels[i/width] = byte(i / width % 3)
		}
		files[split+"-images"] = Encode(pixels, uint32(rows), uint32(width))
		files[split+"-labels"] = Encode(labels, uint32(rows))
	}
	return Folder(t, files)
}
