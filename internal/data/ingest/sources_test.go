package ingest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/idxtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// This file holds the helpers that build test sources and ingest them.

type files = map[string][]byte

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func file[T string | []byte](t testing.TB, name string, content T) string {
	return filepath.Join(idxtest.Folder(t, files{name: []byte(content)}), name)
}

// backwards returns the names in reverse order, to show that no reader depends on the order of an archive's entries.
func backwards(content files) []string {
	names := slices.Sorted(maps.Keys(content))
	slices.Reverse(names)
	return names
}

func zipOf(prefix string, content files) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range backwards(content) {
		must(must(w.Create(prefix + name)).Write(content[name]))
	}
	must(0, w.Close())
	return out.Bytes()
}

func tarOf(prefix string, content files) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range backwards(content) {
		must(0, w.WriteHeader(&tar.Header{Name: prefix + name, Size: int64(len(content[name]))}))
		must(w.Write(content[name]))
	}
	must(0, w.Close())
	return out.Bytes()
}

func npyHeader(dtype, fortran string, shape ...int) []byte {
	dimensions := strings.ReplaceAll(strings.Trim(fmt.Sprint(shape), "[]"), " ", ", ")
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s,), }\n", dtype, fortran, dimensions)
	return append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(text))), text...)
}

func array(dtype string, values any, shape ...int) []byte {
	return must(binary.Append(npyHeader(dtype, "False", shape...), binary.LittleEndian, values))
}

// pattern returns an opaque image in which no two neighbouring pixels are alike.
func pattern(height, width, seed int) *image.NRGBA {
	img := image.NewNRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			img.SetNRGBA(x, y, color.NRGBA{byte(seed + 7*x), byte(3*seed + 11*y), byte(seed + x*y), 255})
		}
	}
	return img
}

func pngOf(img image.Image) []byte {
	var out bytes.Buffer
	must(0, png.Encode(&out, img))
	return out.Bytes()
}

func jpegOf(img image.Image) []byte {
	var out bytes.Buffer
	must(0, jpeg.Encode(&out, img, nil))
	return out.Bytes()
}

// flowers returns a clean CSV table of 30 rows.
func flowers() string {
	text := "length,weight,colour,class\n"
	for i := range 30 {
		colour, class := []string{"red", "dark blue", "café"}[i%3], []string{"setosa", "virginica"}[i/15]
		text += fmt.Sprintf("%d.%d,%d.25,%s,%s\n", i%7-2, i%9+1, 1000+137*i, colour, class)
	}
	return text
}

// A result is an ingested dataset that a coordinator would accept.
type result struct {
	*Memory
	notes string
}

func withOptions(source, options string) *assayv1.DatasetSpec {
	spec := new(assayv1.DatasetSpec)
	must(0, prototext.Unmarshal([]byte(options), spec))
	proto.Merge(spec, from(source))
	return spec
}

func try(t testing.TB, source, options string) (r result, err error) {
	t.Helper()
	note := func(text string) { r.notes += text + "\n" }
	r.Memory, err = InMemory(t.Context(), Config{Spec: withOptions(source, options), Note: note})
	if err == nil {
		checkStored(t, r.Manifest, r.Fetch)
	}
	return r, err
}

func checkStored(t testing.TB, m *dataset.Manifest, fetch dataset.Fetch) {
	t.Helper()
	m, err := dataset.Load(m.Hash(), fetch)
	if err == nil {
		err = m.Check(fetch)
	}
	if err != nil {
		t.Fatalf("a coordinator would refuse what ingest made: %v", err)
	}
}

func read(t testing.TB, source, options string) result {
	t.Helper()
	r, err := try(t, source, options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func refused(t testing.TB, source, options string, words ...string) {
	t.Helper()
	_, err := try(t, source, options)
	for _, want := range words {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func sameHash(t testing.TB, name string, want result, source, options string) {
	t.Helper()
	if got, err := try(t, source, options); err != nil {
		t.Errorf("%s: %v", name, err)
	} else if got.Hash() != want.Hash() {
		t.Errorf("%s:\ngot  %.500s\nwant %.500s", name, got.Encode(), want.Encode())
	}
}

func equal(t testing.TB, want string, got ...any) {
	t.Helper()
	if text := strings.TrimSpace(fmt.Sprintln(got...)); text != want {
		t.Errorf("got  %s\nwant %s", text, want)
	}
}

// rows returns the inputs and then the targets of each row, as training sees them.
func (r result) rows(splits ...dataset.Split) (all [][]float32) {
	reader := dataset.NewReader(r.Manifest, r.Fetch, must(kernel.Detect(1)))
	for _, split := range splits {
		for i := range r.Part(split).Rows {
			row := make([]float32, r.Inputs()+r.Targets)
			must(0, reader.Read(split, []int{i}, row, row[r.Inputs():]))
			all = append(all, row)
		}
	}
	return all
}

// sorted returns the training rows in sorted order, so that a test does not depend on the shuffle.
func (r result) sorted() [][]float32 {
	return slices.SortedFunc(slices.Values(r.rows(dataset.Train, dataset.Validation, dataset.Test)), slices.Compare)
}
