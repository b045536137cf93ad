package ingest

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/testkit/idxtest"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

type memory map[blob.Hash][]byte

func (m memory) put(data []byte) (blob.Hash, error) {
	m[blob.Sum(data)] = slices.Clone(data)
	return blob.Sum(data), nil
}

func (m memory) get(h blob.Hash) ([]byte, error) { return m[h], nil }

func from(source string) *assayv1.DatasetSpec {
	return &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Source{Source: source}}
}

func zipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

// Fifty images of 2x2 pixels, sorted by class. Image i is filled with i.
func fifty() (images, labels []byte) {
	for i := range byte(50) {
		images, labels = append(images, i, i, i, i), append(labels, i/10)
	}
	return idxtest.Encode(images, 50, 2, 2), idxtest.Encode(labels, 50)
}

func TestBuiltInDigits(t *testing.T) {
	store := memory{}
	m, err := BuiltIn(t.Context(), store.put)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(m.Train.Rows, m.Validation.Rows, m.Test.Rows, m.Shape, len(m.Classes), m.Hash())
	const want = "5000 500 1000 [1 28 28] 10 1f2131ec4e1f136a842df822ddfe6781522003fc37f762272ba52bfd68d1d5ae"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if _, err := dataset.Decode(store[m.Hash()]); err != nil {
		t.Error(err)
	}
	if err := m.Check(store.get); err != nil {
		t.Error(err)
	}
}

func TestIngestShufflesAndHoldsOutATenth(t *testing.T) {
	images, labels := fifty()
	store := memory{}
	folder := idxtest.Folder(t, map[string][]byte{"train-images": images, "train-labels": labels})
	m, err := Read(t.Context(), Config{Spec: from(folder), Put: store.put})
	if err != nil || m.Train.Rows != 45 || m.Test.Rows != 5 {
		t.Fatalf("%+v, %v", m, err)
	}
	engine, _ := kernel.Detect(1)
	reader := dataset.NewReader(m, store.get, engine)
	var order []int
	for _, split := range []dataset.Split{dataset.Train, dataset.Test} {
		for row := range m.Part(split).Rows {
			x, y := make([]float32, 4), make([]float32, 1)
			if err := reader.Read(split, []int{row}, x, y); err != nil {
				t.Fatal(err)
			}
			i := int(math.Round(float64(x[3]) * 255))
			order = append(order, i)
			if int(y[0]) != i/10 {
				t.Errorf("image %d has the label %v", i, y[0])
			}
		}
	}
	if slices.IsSorted(order[:9]) || len(slices.Compact(slices.Sorted(slices.Values(order)))) != 50 {
		t.Errorf("not a shuffle of every row: %v", order)
	}
}

func TestSpellingDoesNotChangeTheHash(t *testing.T) {
	images, labels := fifty()
	hashes := map[blob.Hash][]string{}
	for name, files := range map[string]map[string][]byte{
		"plain":         {"train-images-idx3-ubyte": images, "train-labels-idx1-ubyte": labels},
		"misnamed gzip": {"train-images-idx3-ubyte": zipped(images), "train-labels-idx1-ubyte.gz": labels},
		"dots, capitals": {
			"Train-Images.idx3-ubyte": images, "Train-Labels.idx1-ubyte": labels,
			"._train-images": {1}, "notes.txt": {1},
		},
		"torchvision": {
			"MNIST/raw/train-images": images, "MNIST/raw/train-images.gz": zipped(images),
			"MNIST/raw/train-labels": labels,
		},
	} {
		m, err := Read(t.Context(), Config{Spec: from(idxtest.Folder(t, files)), Put: memory{}.put})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		hashes[m.Hash()] = append(hashes[m.Hash()], name)
	}
	if len(hashes) != 1 {
		t.Error(hashes)
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	images, labels := fifty()
	badSum := zipped(images)
	badSum[len(badSum)-6] ^= 1
	notANumber := make([]float32, 50)
	notANumber[6] = float32(math.NaN())
	for _, c := range []struct {
		images, labels []byte
		want           string
	}{
		{[]byte("<!DOCTYPE html><title>404</title>"), labels, "looks like a web page"},
		{[]byte{}, labels, "an empty file"},
		{images[:len(images)-5], labels, "promises 50 rows, and it ends after 48"},
		{images[:10], labels, "cut off inside its header"},
		{zipped(images)[:60], labels, "cut off"},
		{badSum, labels, "damaged"},
		{append(slices.Clone(images), 0), labels, "goes on after the 50 rows"},
		{images, idxtest.Encode(make([]byte, 49), 49), "has 50 rows but train-labels has 49"},
		{idxtest.Encode([]byte{}, 1<<31, 28, 28), labels, "claims 2147483648 rows"},
		{idxtest.Encode([]byte{}, 1<<30, 28, 28), idxtest.Encode([]byte{}, 1<<30), "ends after 0"},
		{idxtest.Encode([]byte{}, 50, 1<<31, 1<<31, 4), labels, "claims rows of shape"},
		{labels, images, "swapped"},
		{idxtest.Encode(notANumber, 50), labels, "row 7 is NaN"},
	} {
		folder := idxtest.Folder(t, map[string][]byte{"train-images": c.images, "train-labels": c.labels})
		_, err := Read(t.Context(), Config{Spec: from(folder), Put: memory{}.put})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	for want, files := range map[string]map[string][]byte{
		"found no IDX files": {"test-images": images, "test-labels": labels},
		"has no partner":     {"train-images": images, "train-labels": labels, "val-images": images},
		"keep one dataset":   {"a/train-images": images, "b/train-images": images},
		"differ from those": {
			"train-images": images, "train-labels": labels, "test-images": labels, "test-labels": labels,
		},
	} {
		_, err := Read(t.Context(), Config{Spec: from(idxtest.Folder(t, files)), Put: memory{}.put})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestForgedManifestsAreRefused(t *testing.T) {
	store := memory{}
	good, err := Read(t.Context(), Config{Spec: from(idxtest.Noise(t, 30, 5, 4)), Put: store.put})
	if err != nil {
		t.Fatal(err)
	}
	for name, forge := range map[string]func(m *dataset.Manifest){
		"newer format":   func(m *dataset.Manifest) { m.Format++ },
		"negative shape": func(m *dataset.Manifest) { m.Shape = []int{-2, -2} },
		"wrapping shape": func(m *dataset.Manifest) { m.Shape = []int{1<<62 + 1, 4} },
		"too few shards": func(m *dataset.Manifest) { m.Train.Shards = nil },
		"short shard":    func(m *dataset.Manifest) { m.Train.Rows++ },
		"large party":    func(m *dataset.Manifest) { m.Parties = []int{1, m.Train.Rows} },
		"empty party":    func(m *dataset.Manifest) { m.Parties = []int{0, m.Train.Rows} },
		"unknown label":  func(m *dataset.Manifest) { m.Classes = m.Classes[:2] },
	} {
		forged := *good
		forge(&forged)
		m, err := dataset.Decode(forged.Encode())
		if err == nil && m.Check(store.get) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
