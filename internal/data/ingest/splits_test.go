package ingest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/testkit/idxtest"
)

func TestSplitsByCount(t *testing.T) {
	images, labels := fifty()
	source := idxtest.Folder(t, files{"train-images": images, "train-labels": labels})
	r := read(t, source, "test: 10 validation: 4")
	equal(t, "36 4 10", r.Train.Rows, r.Validation.Rows, r.Test.Rows)
	sameHash(t, "shares", r, source, "test: 0.2 validation: 0.1")
	refused(t, source, "test: 50", "test is 50, which would hold out 50 of the 50")
	for _, amount := range []string{"1", "2.5", "-3", "inf", "1e30"} {
		refused(t, source, "test: "+amount, "or a count of 2 or more rows")
	}
}

func TestASourceCutToItsFirstRowsEqualsAShorterSource(t *testing.T) {
	const kept = 12
	for name, first := range map[string]func(rows int) files{
		"IDX": func(n int) files {
			values := slices.Repeat([]byte{0, 1, 2}, 10)[:n]
			images, labels := idxtest.Encode(values, uint32(n), 1, 1), idxtest.Encode(values, uint32(n))
			return files{"train-images": images, "train-labels": labels}
		},
		"arrays": func(n int) files {
			values := slices.Repeat([]byte{0, 1, 2}, 10)[:n]
			return files{"x.npy": array("|u1", values, n, 1, 1), "y.npy": array("|u1", values, n)}
		},
		"CIFAR": func(n int) files {
			return files{"train.bin": make([]byte, n*(2+cifarPixels)), "test.bin": make([]byte, n*(2+cifarPixels))}
		},
		"text": func(n int) files { return files{"a.txt": []byte(strings.Repeat("Once upon ", 200)[:64*n+1])} },
		"a table": func(n int) files {
			return files{"a.csv": []byte(column("x,y", n, func(i int) string { return fmt.Sprint(i, ",", i%2) }))}
		},
		"folders": func(n int) files {
			content := files{}
			for i := range n {
				content[fmt.Sprintf("%d/%02d.png", i%3, i)] = dot(i)
			}
			return content
		},
		"a file of labels": func(n int) files {
			content := files{}
			content["labels.csv"] = []byte(column("id,label", n, func(i int) string {
				content[fmt.Sprintf("i%d.png", 99-i)] = dot(i)
				return fmt.Sprintf("i%d,%c", 99-i, 'a'+i/8)
			}))
			return content
		},
		"Parquet images": func(n int) files {
			return files{"a.parquet": hubShard("", 0, slices.Repeat([]int64{0, 1}, 15)[:n]...)}
		},
	} {
		options := ""
		if name == "text" {
			options = `format: "text"`
		}
		r := read(t, idxtest.Folder(t, first(30)), fmt.Sprint(options, " max_rows: ", kept))
		sameHash(t, name, r, idxtest.Folder(t, first(kept)), options)
		r.noted(t, "cut to its first 12 rows")
	}

	rows := []byte(`{"text": "a"}` + "\n" + `{"text": "b"}` + "\nnot JSON")
	spec := withOptions(idxtest.Folder(t, files{"train.jsonl": rows, "test.jsonl": rows}), "max_rows: 2")
	var splits []dataset.Split
	err := ReadRecords(t.Context(), Config{Spec: spec}, func(split dataset.Split, _ record.Record) error {
		splits = append(splits, split)
		return nil
	})
	want := []dataset.Split{dataset.Train, dataset.Train, dataset.Test, dataset.Test}
	equal(t, "<nil> true", err, slices.Equal(splits, want))
}

func TestFloatImagesWithTheirChannelsLast(t *testing.T) {
	values := make([]float32, 5*1*3)
	for i := range values {
		values[i] = float32(i)
	}
	x := array("<f4", values, 1, 5, 1, 3)
	source := file(t, "a.npz", zipOf("", files{"x_train.npy": x, "y_train.npy": array("|u1", []byte{0}, 1)}))
	equal(t, "[5 1 3]", read(t, source, "").Shape)
	r := read(t, source, "channels_last: true")
	equal(t, "[3 5 1] [[0 3 6 9 12 1 4 7 10 13 2 5 8 11 14 0]]", r.Shape, r.sorted())
	equal(t, "true", must(InMemory(t.Context(), Config{Spec: from(source), TakesImages: true})).Hash() == r.Hash())
	_, rows, err := inputsOf(t, file(t, "x.npy", x), &r.Layout)
	equal(t, "[[0 3 6 9 12 1 4 7 10 13 2 5 8 11 14]] <nil>", rows, err)
}
