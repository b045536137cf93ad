package ingest

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

// A hubImage is an image as Hugging Face stores it in a Parquet file.
type hubImage struct {
	Bytes []byte `parquet:"bytes,optional"`
	Path  string `parquet:"path,optional"`
}

type hubRow struct {
	Image hubImage `parquet:"image"`
	Label int64    `parquet:"label"`
}

// shardOf returns a Parquet file with two rows in each row group. names is a JSON list of classes, or is empty.
func shardOf[T any](names string, rows ...T) []byte {
	options := []parquet.WriterOption{parquet.MaxRowsPerRowGroup(2), parquet.Compression(&parquet.Snappy)}
	if names != "" {
		options = append(options, parquet.KeyValueMetadata("huggingface",
			`{"info": {"features": {"image": {"_type": "Image"}, "label": {"names": `+names+`}}}}`))
	}
	var out bytes.Buffer
	must(0, parquet.Write(&out, rows, options...))
	return out.Bytes()
}

// hubShard returns a shard with an image for each label. The images have the values first, first + 1 and so on.
func hubShard(names string, first int, labels ...int64) []byte {
	var rows []hubRow
	for i, label := range labels {
		rows = append(rows, hubRow{hubImage{dot(first + i), fmt.Sprint(first+i, ".png")}, label})
	}
	return shardOf(names, rows...)
}

func TestImagesInParquetFiles(t *testing.T) {
	const names = `["dog", "cat", "owl"]`
	repository := idxtest.Folder(t, files{
		"README.md":                              []byte("# Pets"),
		"data/train-00000-of-00002-1a2b.parquet": hubShard(names, 1, 0, 1, 0),
		"data/train-00001-of-00002-ff3c.parquet": hubShard(names, 4, 1),
		"data/validation-00000-of-00001.parquet": hubShard(names, 5, 1),
		"data/test-00000-of-00001.parquet":       hubShard(names, 6, -1, -1),
	})
	r := read(t, repository, "")
	equal(t, "[dog cat owl] 1dog 2cat 3dog 4cat | 5cat |", r.Classes, r.labelled())
	r.noted(t, "data/test-00000-of-00001.parquet has no labels")
	equal(t, "1dog 2cat | 5cat |", read(t, repository, "max_rows: 2").labelled())

	found, rows, err := inputsOf(t, filepath.Join(repository, "data/validation-00000-of-00001.parquet"), &r.Layout)
	equal(t, "[5.png] <nil> true", found, err, slices.Equal(rows[0], r.rows(dataset.Validation)[0][:1]))
	found, _, err = inputsOf(t, repository, &r.Layout)
	equal(t, "[6.png 7.png 1.png 2.png 3.png 4.png 5.png] <nil>", found, err)

	lone := file(t, "test-00000-of-00009.parquet", hubShard("", 1, 10, 9))
	equal(t, "[9 10] 110 29 | |", read(t, lone, "").Classes, read(t, lone, "").labelled())
	for _, options := range []string{`format: "text"`, `format: "text" charset: "utf-8"`} {
		refused(t, lone, options, "is a Parquet file, whose own bytes are not text")
	}
	twins := file(t, "a.parquet", hubShard(`["crane", "crane"]`, 1, 0, 1))
	equal(t, "[crane crane (1)]", read(t, twins, "").Classes)

	type bare struct {
		Photo []byte `parquet:"photo"`
		Code  string `parquet:"code"`
	}
	codes := file(t, "a", shardOf("", bare{dot(1), "1.1"}, bare{dot(2), "1.10"}))
	sameHash(t, "bytes alone", read(t, idxtest.Folder(t, dots("1.1/x 1.10/x")), ""), codes, "")
}

func TestPredictingReadsTheColumnThatTrainingRead(t *testing.T) {
	type pair struct {
		Photo, Mask []byte
		Label       bool
	}
	source := file(t, "a.parquet", shardOf("", pair{dot(1), dot(255), true}, pair{dot(2), dot(0), false}))
	names, rows, err := inputsOf(t, source, &read(t, source, `image: "mask"`).Layout)
	equal(t, "[a.parquet row 1 a.parquet row 2] [[1] [0]] <nil>", names, rows, err)
	_, _, err = inputsOf(t, source, &read(t, idxtest.Folder(t, dots("a/1 b/1")), "").Layout)
	equal(t, "true", strings.Contains(fmt.Sprint(err), "has images in the columns Photo, Mask"))
}

func FuzzImageShard(f *testing.F) {
	f.Add(`["a", "b"]`, dot(3), int64(1))
	f.Add(`[1]`, []byte("GIF89a"), int64(-1))
	f.Fuzz(func(t *testing.T, names string, image []byte, label int64) {
		shard := shardOf(names, hubRow{hubImage{Bytes: dot(1)}, 0}, hubRow{hubImage{Bytes: image}, label})
		refusedOrSound(t, "resize: [2, 2]", files{"a.parquet": shard})
	})
}
