package dataset

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/assay/assay/internal/blob"
	"github.com/assay/assay/internal/dataset/idxtest"
	"github.com/assay/assay/internal/kernel"
)

type memory map[blob.Hash][]byte

func (m memory) put(data []byte) (blob.Hash, error) {
	m[blob.Sum(data)] = slices.Clone(data)
	return blob.Sum(data), nil
}

func (m memory) get(h blob.Hash) ([]byte, error) { return m[h], nil }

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
	m, err := IngestBuiltIn(t.Context(), store.put)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(m.Train.Rows, m.Validation.Rows, m.Test.Rows, m.Shape, len(m.Classes), m.Hash())
	if want := "5000 500 1000 [1 28 28] 10 1f2131ec4e1f136a842df822ddfe6781522003fc37f762272ba52bfd68d1d5ae"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if _, err := Decode(store[m.Hash()]); err != nil {
		t.Error(err)
	}
	if err := m.Check(store.get); err != nil {
		t.Error(err)
	}
}

func TestIngestShufflesAndHoldsOutATenth(t *testing.T) {
	images, labels := fifty()
	store := memory{}
	m, err := Ingest(t.Context(), idxtest.Folder(t, map[string][]byte{"train-images": images, "train-labels": labels}), store.put)
	if err != nil || m.Train.Rows != 45 || m.Test.Rows != 5 {
		t.Fatalf("%+v, %v", m, err)
	}
	engine, _ := kernel.Detect(1)
	reader := NewReader(m, store.get, engine)
	var order []int
	for _, split := range []Split{Train, Test} {
		for row := range m.Part(split).Rows {
			x, y := make([]float32, 4), make([]float32, 1)
			if err := reader.Read(split, []int{row}, x, y); err != nil {
				t.Fatal(err)
			}
			i := int(math.Round(float64(x[3]) * 255))
			if order = append(order, i); int(y[0]) != i/10 {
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
		"plain":          {"train-images-idx3-ubyte": images, "train-labels-idx1-ubyte": labels},
		"misnamed gzip":  {"train-images-idx3-ubyte": zipped(images), "train-labels-idx1-ubyte.gz": labels},
		"dots, capitals": {"Train-Images.idx3-ubyte": images, "Train-Labels.idx1-ubyte": labels, "._train-images": {1}, "notes.txt": {1}},
		"torchvision":    {"MNIST/raw/train-images": images, "MNIST/raw/train-images.gz": zipped(images), "MNIST/raw/train-labels": labels},
	} {
		m, err := Ingest(t.Context(), idxtest.Folder(t, files), memory{}.put)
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
		_, err := Ingest(t.Context(), idxtest.Folder(t, map[string][]byte{"train-images": c.images, "train-labels": c.labels}), memory{}.put)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	for want, files := range map[string]map[string][]byte{
		"found no IDX files": {"photo.png": {1}},
		"has no partner":     {"train-images": images, "train-labels": labels, "t10k-images": images},
		"keep one dataset":   {"a/train-images": images, "b/train-images": images},
		"differ from those":  {"train-images": images, "train-labels": labels, "test-images": labels, "test-labels": labels},
	} {
		if _, err := Ingest(t.Context(), idxtest.Folder(t, files), memory{}.put); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestForgedManifestsAreRefused(t *testing.T) {
	store := memory{}
	good, err := Ingest(t.Context(), idxtest.Noise(t, 30, 5, 4), store.put)
	if err != nil {
		t.Fatal(err)
	}
	for name, forge := range map[string]func(m *Manifest){
		"newer format":   func(m *Manifest) { m.Format++ },
		"negative shape": func(m *Manifest) { m.Shape = []int{-2, -2} },
		"wrapping shape": func(m *Manifest) { m.Shape = []int{1<<62 + 1, 4} },
		"too few shards": func(m *Manifest) { m.Train.Shards = nil },
		"short shard":    func(m *Manifest) { m.Train.Rows++ },
		"unknown label":  func(m *Manifest) { m.Classes = m.Classes[:2] },
	} {
		forged := *good
		forge(&forged)
		m, err := Decode(forged.Encode())
		if err == nil && m.Check(store.get) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestEveryRowIsReadOnceAnEpoch(t *testing.T) {
	for _, o := range []Order{{1, 4097, 4, 32}, {2, 10, 1, 32}, {3, 10, 7, 32}, {4, 7, 7, 1}} {
		owners := 0
		for slot := range o.Slots {
			var read []int
			for round := 0; len(read) < 2*o.LargestShare(); round++ {
				read = append(read, o.Batch(round, slot)...)
			}
			share := slices.Compact(slices.Sorted(slices.Values(read)))
			first, second := read[:len(share)], read[len(share):2*len(share)]
			if len(share) > 9 && slices.Equal(first, second) {
				t.Errorf("%+v: slot %d reads two epochs in one order", o, slot)
			}
			for _, epoch := range [][]int{first, second} {
				if !slices.Equal(slices.Sorted(slices.Values(epoch)), share) {
					t.Errorf("%+v: an epoch of slot %d repeats a row", o, slot)
				}
			}
			if share[0] != owners || share[len(share)-1] != owners+len(share)-1 {
				t.Errorf("%+v: slot %d does not own the run from row %d", o, slot, owners)
			}
			owners += len(share)
		}
		if owners != o.Rows {
			t.Errorf("%+v: %d rows are read", o, owners)
		}
	}
}

func FuzzIDX(f *testing.F) {
	images, labels := fifty()
	f.Add(images, labels)
	f.Add(zipped(images), idxtest.Encode(make([]float32, 100), 50, 2))
	f.Fuzz(func(t *testing.T, images, labels []byte) {
		store := memory{}
		m, err := ingestFolder(t.Context(), fstest.MapFS{"train-images": {Data: images}, "train-labels": {Data: labels}}, store.put)
		if err != nil {
			return
		}
		if m, err = Decode(m.Encode()); err == nil {
			err = m.Check(store.get)
		}
		if err != nil {
			t.Fatalf("a coordinator would refuse what ingest made: %v", err)
		}
	})
}
