package modelfolder

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/assay/assay/internal/data/tensorfile"
	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/engine/graph"
	"github.com/assay/assay/internal/engine/pretrained"
	"github.com/assay/assay/internal/testkit/jobtest"
)

func TestHashesAreReusedOnlyForAnUnchangedFileAndFromAnIntactRecord(t *testing.T) {
	c, path := cache{dir: t.TempDir()}, filepath.Join(t.TempDir(), WeightsFile)
	write := func(value float32) {
		entries := []tensorfile.Entry{{Name: "a", Element: codec.F32, Shape: graph.Shape{1}}}
		data := func(int) ([]byte, error) { return codec.Bytes([]float32{value}), nil }
		jobtest.Check(t, tensorfile.Write(path, entries, nil, data))
		jobtest.Check(t, os.Chtimes(path, time.Time{}, time.Unix(1e9, 0))) // as cp -p and tar would
	}
	hash := func() (tensors []pretrained.Tensor, wasRead bool) {
		file, err := tensorfile.Open(path)
		jobtest.Check(t, err)
		defer file.Close()
		if identity, _ := identify(file.Info); identity == "" {
			t.Skip("this system does not show whether a file has changed, so no hash is kept")
		}
		tensors, err = c.hashTensors(t.Context(), file, file.Tensors, func(string, int64, int64) { wasRead = true })
		jobtest.Check(t, err)
		return tensors, wasRead
	}
	write(1)
	first, _ := hash()
	if again, wasRead := hash(); wasRead || !reflect.DeepEqual(again, first) {
		t.Errorf("the unchanged file gives %v, and not %v; read again: %t", again, first, wasRead)
	}
	records, err := filepath.Glob(filepath.Join(c.dir, "*"))
	jobtest.Check(t, err)
	jobtest.Check(t, os.WriteFile(records[0], []byte("0\n[]"), 0o600))
	if again, _ := hash(); !reflect.DeepEqual(again, first) {
		t.Errorf("a damaged record gives %v, and not %v", again, first)
	}
	write(2)
	if changed, _ := hash(); reflect.DeepEqual(changed, first) {
		t.Error("a changed file keeps its hashes")
	}
}
