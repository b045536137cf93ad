package tensorfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// stored returns the bytes of a file that has this header, and then a body of so many zeros.
func stored(header string, body int) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("\x00", body)
}

func TestWrittenTensorsAreReadBackInEveryType(t *testing.T) {
	entries := []Entry{
		{"wide", codec.F32, graph.Shape{2}}, {"brain", codec.BF16, graph.Shape{1, 2}}, {"half", codec.F16, nil},
	}
	data := [][]byte{codec.Bytes([]float32{1.5, -2}), {0xC0, 0x3F, 0x00, 0xC0}, {0x00, 0x3E}}
	path := filepath.Join(t.TempDir(), "model.safetensors")
	jobtest.Check(t, Write(path, entries, map[string]string{"format": "pt"}, func(i int) ([]byte, error) {
		return data[i], nil
	}))
	file, err := Open(path)
	jobtest.Check(t, err)
	defer file.Close()
	for name, want := range map[string][]float32{"wide": {1.5, -2}, "brain": {1.5, -2}, "half": {1.5}} {
		if tensor, found := file.Find(name); !found || !slices.Equal(tensor.Floats(), want) {
			t.Errorf("%s is %v, want %v", name, tensor, want)
		}
	}
	if _, found := file.Find(metadataKey); found || file.Metadata["format"] != "pt" {
		t.Errorf("the file has the metadata %v and the tensors %v", file.Metadata, file.Tensors)
	}
	// Other readers need aligned tensors, and a list as the shape of a scalar.
	if binary.LittleEndian.Uint64(file.Bytes())%8 != 0 || !bytes.Contains(file.Bytes(), []byte(`"shape":[]`)) {
		t.Errorf("the file is %q", file.Bytes())
	}
}

func TestAFailedWriteKeepsTheEarlierFile(t *testing.T) {
	path, failure := jobtest.File(t, "earlier"), errors.New("the chunk is missing")
	err := Write(path, []Entry{{"a", codec.F32, graph.Shape{1}}}, nil, func(int) ([]byte, error) {
		return nil, failure
	})
	if text, _ := os.ReadFile(path); !errors.Is(err, failure) || string(text) != "earlier" {
		t.Errorf("got %v, and the file is %q", err, text)
	}
}

func TestADamagedFileIsRefusedWithItsCause(t *testing.T) {
	tensor := func(dtype, shape, offsets string) string {
		return fmt.Sprintf(`{"a": {"dtype": %q, "shape": %s, "data_offsets": %s}}`, dtype, shape, offsets)
	}
	for _, c := range []struct{ file, says string }{
		{"", "not a safetensors file"},
		{"<!DOCTYPE html><title>Not found</title>", "not a safetensors file"},
		{stored("[1, 2]", 0), "not a safetensors file"},
		{"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{stored(tensor("F32", "[2]", "[0, 8]"), 7), `cut off within "a"`},
		{stored(tensor("F32", "[2]", "[8, 0]"), 8), "damaged entry"},
		{stored(tensor("F32", "[2]", "[-8, 0]"), 8), "damaged entry"},
		{stored(tensor("F8_E4M3", "[8]", "[0, 8]"), 8), `"F8_E4M3"`},
		{stored(tensor("F32", "[3]", "[0, 8]"), 8), "does not match its size"},
		{stored(tensor("F32", "[-1, -2]", "[0, 8]"), 8), "does not match its size"},
		{stored(tensor("F32", "[4294967296, 4294967296]", "[0, 0]"), 0), "does not match its size"},
	} {
		if _, err := Open(jobtest.File(t, c.file)); !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%q: got %v, want %q", c.file, err, c.says)
		}
	}
}
